#include "host/matcher.hpp"

#include <algorithm>
#include <new>

namespace tutti::host {

Matcher::Lane& Matcher::lane(const Key& key) {
  if (const auto found = lanes_.find(key); found != lanes_.end()) return found->second;
  // Empty lanes stay for their next use, until a program with ever new tags has made too many.
  if (lanes_.size() >= sweep_at_) {
    std::erase_if(lanes_, [](const auto& entry) {
      const Lane& each = entry.second;
      return entry.first.tag != Key::collectives && each.posted.empty() && each.early.empty() &&
             each.everyones.empty();
    });
    sweep_at_ = (2 * lanes_.size()) + 1024;
  }
  Lane& made = lanes_.try_emplace(key, key).first->second;
  by_group_[key.group].push(made);
  return made;
}

Transfer* Matcher::first_posted(const Key& key) {
  const auto found = lanes_.find(key);
  return found == lanes_.end() ? nullptr : found->second.posted.front();
}

void Matcher::count_arrival(int peer, const Header& header) {
  if (!core::is_message(header.kind)) return;
  Lane& from = lane({header.group, peer});
  if (++from.arrivals == from.last) saw_a_last_ = true;
}

Transfer* Matcher::take_posted(int peer, const Header& header) {
  Transfer* receive = first_posted({peer, header});
  if (Transfer* any = expects_any_peer() ? first_posted({any_peer, header}) : nullptr) {
    if (receive == nullptr || any->ticket < receive->ticket) receive = any;
  }
  if (receive == nullptr) return nullptr;
  unpost(*receive);
  count_arrival(peer, header);
  return receive;
}

Early* Matcher::take_early_or_post(Transfer& receive) {
  Lane& queues = lane({receive.peer, receive.header});
  if (Early* early = receive.peer == any_peer ? queues.everyones.front() : queues.early.front()) {
    queues.early.remove(*early);
    queues.everyones.remove(*early);
    return early;
  }
  receive.stage = Transfer::Stage::posted;
  receive.ticket = ++tickets_;
  queues.posted.push(receive);
  if (receive.peer == any_peer) ++any_peer_receives_;
  return nullptr;
}

void Matcher::unpost(Transfer& receive) {
  receive.unlink();
  receive.stage = Transfer::Stage::moving;
  if (receive.peer == any_peer) --any_peer_receives_;
}

Early& Matcher::make_early(int peer, const Header& header) {
  void* memory = pool_.allocate(sizeof(Early) + header.length, alignof(Early));
  return *new (memory) Early{{}, {}, peer, header};
}

void Matcher::park(Early& early) {
  lane({early.peer, early.header}).early.push(early);
  if (core::is_message(early.header.kind)) lane({any_peer, early.header}).everyones.push(early);
  count_arrival(early.peer, early.header);
}

void Matcher::free(Early& early) {
  const std::size_t size = sizeof(Early) + early.header.length;
  early.~Early();
  pool_.deallocate(&early, size, alignof(Early));
}

std::uint64_t Matcher::arrivals(std::uint64_t group, int peer) {
  return lane({group, peer}).arrivals;
}

bool Matcher::holds_offer(std::uint64_t group, int peer) const {
  const auto is_offer = [](const Early& early) { return early.header.type == FrameType::offer; };
  const auto holds = [&](const Lane& each) {
    return each.key.peer == peer && each.key.tag != Key::collectives &&
           each.early.find(is_offer) != nullptr;
  };
  const auto own = by_group_.find(group);
  return own != by_group_.end() && own->second.find(holds) != nullptr;
}

void Matcher::drop_arrivals_from(int peer) {
  for (auto& [key, each] : lanes_) {
    if (key.peer != peer) continue;
    while (Early* early = each.early.pop()) free(*early);
  }
}

void Matcher::close(std::uint64_t group, core::List<Early>& parked) {
  for (Lane& each : by_group_[group]) {
    parked.take_all(each.early);
    const Key key = each.key;
    lanes_.erase(key);
  }
  by_group_.erase(group);
  closed_.insert(group);
}

}  // namespace tutti::host
