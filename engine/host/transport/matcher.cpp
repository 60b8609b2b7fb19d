#include "host/transport/matcher.hpp"

#include <algorithm>
#include <new>

namespace tutti::host {

Matcher::MatchQueue& Matcher::queue_for(const Key& key) {
  if (const auto found = queues_.find(key); found != queues_.end()) return found->second;
  // Empty queues are kept for reuse, and swept only when a program's new tags have made too many.
  if (queues_.size() >= sweep_at_) {
    std::erase_if(queues_, [](const auto& entry) {
      const MatchQueue& each = entry.second;
      return entry.first.tag != Key::collectives && each.posted.empty() &&
             each.unexpected.empty() && each.from_any_peer.empty();
    });
    sweep_at_ = (2 * queues_.size()) + 1024;
  }
  MatchQueue& made = queues_.try_emplace(key, key).first->second;
  by_group_[key.group].push(made);
  return made;
}

Transfer* Matcher::first_posted(const Key& key) {
  const auto found = queues_.find(key);
  return found == queues_.end() ? nullptr : found->second.posted.front();
}

void Matcher::count_arrival(int peer, const FrameHeader& header) {
  if (!core::is_message(header.kind)) return;
  MatchQueue& from = queue_for({header.group, peer});
  if (++from.arrivals == from.last) last_message_arrived_ = true;
}

Transfer* Matcher::take_posted(int peer, const FrameHeader& header) {
  Transfer* receive = first_posted({peer, header});
  if (Transfer* any = any_peer_receives_ != 0 ? first_posted({any_peer, header}) : nullptr) {
    if (receive == nullptr || any->sequence < receive->sequence) receive = any;
  }
  if (receive == nullptr) return nullptr;
  unpost(*receive);
  count_arrival(peer, header);
  return receive;
}

UnexpectedMessage* Matcher::take_unexpected_or_post(Transfer& receive) {
  MatchQueue& queues = queue_for({receive.peer, receive.header});
  if (UnexpectedMessage* unexpected =
          receive.peer == any_peer ? queues.from_any_peer.front() : queues.unexpected.front()) {
    queues.unexpected.remove(*unexpected);
    queues.from_any_peer.remove(*unexpected);
    return unexpected;
  }
  receive.stage = Transfer::Stage::posted;
  receive.sequence = ++last_sequence_;
  queues.posted.push(receive);
  if (receive.peer == any_peer) ++any_peer_receives_;
  return nullptr;
}

void Matcher::unpost(Transfer& receive) {
  receive.unlink();
  receive.stage = Transfer::Stage::moving;
  if (receive.peer == any_peer) --any_peer_receives_;
}

UnexpectedMessage& Matcher::make_unexpected(int peer, const FrameHeader& header) {
  void* memory =
      pool_.allocate(sizeof(UnexpectedMessage) + header.length, alignof(UnexpectedMessage));
  return *new (memory) UnexpectedMessage{{}, {}, peer, header};
}

void Matcher::enqueue_unexpected(UnexpectedMessage& unexpected) {
  queue_for({unexpected.peer, unexpected.header}).unexpected.push(unexpected);
  if (core::is_message(unexpected.header.kind))
    queue_for({any_peer, unexpected.header}).from_any_peer.push(unexpected);
  count_arrival(unexpected.peer, unexpected.header);
}

void Matcher::free(UnexpectedMessage& unexpected) {
  const std::size_t size = sizeof(UnexpectedMessage) + unexpected.header.length;
  unexpected.~UnexpectedMessage();
  pool_.deallocate(&unexpected, size, alignof(UnexpectedMessage));
}

std::uint64_t Matcher::arrivals(std::uint64_t group, int peer) {
  return queue_for({group, peer}).arrivals;
}

bool Matcher::has_unexpected_rts(std::uint64_t group, int peer) const {
  const auto is_rts = [](const UnexpectedMessage& unexpected) {
    return unexpected.header.type == FrameType::rts;
  };
  const auto holds = [&](const MatchQueue& each) {
    return each.key.peer == peer && each.key.tag != Key::collectives &&
           each.unexpected.find(is_rts) != nullptr;
  };
  const auto own = by_group_.find(group);
  return own != by_group_.end() && own->second.find(holds) != nullptr;
}

void Matcher::drop_arrivals_from(int peer) {
  for (auto& [key, each] : queues_) {
    if (key.peer != peer) continue;
    while (UnexpectedMessage* unexpected = each.unexpected.pop()) free(*unexpected);
  }
}

void Matcher::close(std::uint64_t group, core::List<UnexpectedMessage>& unmatched) {
  for (MatchQueue& each : by_group_[group]) {
    unmatched.take_all(each.unexpected);
    const Key key = each.key;
    queues_.erase(key);
  }
  by_group_.erase(group);
  closed_.insert(group);
}

}  // namespace tutti::host
