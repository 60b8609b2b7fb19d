#include "host/matcher.hpp"

#include <new>

namespace tutti::host {
namespace {

bool matches(const Transfer& receive, int peer, const Header& header) {
  return (receive.peer == peer || receive.peer == any_peer) &&
         (!core::is_message(header.kind) || receive.header.tag == header.tag);
}

}  // namespace

Matcher::Matcher()
    : pool_({.max_blocks_per_chunk = 16, .largest_required_pool_block = 2 * max_payload}) {}

Matcher::Lane& Matcher::lane(const Header& header) {
  Mailbox& mailbox = mailboxes_[header.group];
  return core::is_message(header.kind) ? mailbox.messages : mailbox.collectives;
}

void Matcher::count_arrival(int peer, const Header& header) {
  if (core::is_message(header.kind)) ++mailboxes_[header.group].arrivals[peer];
}

Transfer* Matcher::take_posted(int peer, const Header& header) {
  Transfer* receive =
      lane(header).posted.find([&](const Transfer& each) { return matches(each, peer, header); });
  if (receive == nullptr) return nullptr;
  unpost(*receive);
  count_arrival(peer, header);
  return receive;
}

Early* Matcher::take_early_or_post(Transfer& receive) {
  Lane& queues = lane(receive.header);
  if (Early* early = queues.early.find(
          [&](const Early& each) { return matches(receive, each.peer, each.header); })) {
    early->unlink();
    return early;
  }
  receive.stage = Transfer::Stage::posted;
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
  return *new (memory) Early{{}, peer, header};
}

void Matcher::park(Early& early) {
  lane(early.header).early.push(early);
  count_arrival(early.peer, early.header);
}

void Matcher::free(Early& early) {
  const std::size_t size = sizeof(Early) + early.header.length;
  early.~Early();
  pool_.deallocate(&early, size, alignof(Early));
}

std::uint64_t Matcher::arrivals(std::uint64_t group, int peer) {
  return mailboxes_[group].arrivals[peer];
}

bool Matcher::holds_offer(std::uint64_t group, int peer) {
  return mailboxes_[group].messages.early.find([&](const Early& early) {
    return early.peer == peer && early.header.type == FrameType::offer;
  }) != nullptr;
}

void Matcher::close(std::uint64_t group, core::List<Early>& parked) {
  Mailbox& mailbox = mailboxes_[group];
  parked.take_all(mailbox.collectives.early);
  parked.take_all(mailbox.messages.early);
  mailboxes_.erase(group);
  closed_.insert(group);
}

}  // namespace tutti::host
