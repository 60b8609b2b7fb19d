// The healthy path. What happens when a work cannot finish is in host_faults.cpp.

#include "host/host_backend.hpp"

#include <algorithm>
#include <new>
#include <utility>

#include "host/host_work.hpp"

namespace tutti::host {
namespace {

using core::Call;
using core::is_collective;
using core::Kind;
using core::WorkState;
using Direction = Transfer::Direction;

}  // namespace

HostBackend::HostBackend(core::GroupState& group, std::shared_ptr<Transport> transport,
                         Topology topology)
    : group_(group),
      transport_(std::move(transport)),
      executor_(group, *transport_, *this, topology) {
  transport_->add_client(*this);
}

void HostBackend::request_links(std::span<const int> peers) {
  if (!transport_) return;
  for (const int peer : peers) transport_->request_link(group_.world_rank(peer));
}

void HostBackend::plan_connect(WorkState& work, std::span<const int> peers, bool /*everyone*/) {
  for (const int peer : peers) work.calls.push_back({.kind = Kind::connect, .peer = peer});
}

void HostBackend::start(core::Lock& /*lock*/, WorkState& work) {
  HostWork& own = host_work(work);
  own.messages.clear();
  own.next_call = 0;
  own.open_parts = 0;
  try {
    if (work.calls.size() != 1 || !is_collective(work.calls.front().kind)) start_messages(work);
    if (own.messages.size() < work.calls.size()) start_collectives(work);
  } catch (const std::bad_alloc&) {
    return on_out_of_memory();
  }
  group_.runtime().wake();
  if (own.open_parts == 0) {
    group_.runtime().finish(work);
  } else if (group_.order().departures() != 0) {
    check(work);
  }
}

void HostBackend::start_messages(WorkState& work) {
  HostWork& own = host_work(work);
  for (const Call& call : work.calls) {
    if (is_collective(call.kind)) continue;
    const int peer = call.peer == any_peer ? any_peer : group_.world_rank(call.peer);
    Transfer& message = own.messages.emplace_back(static_cast<TransportUser&>(*this), work, peer,
                                                  header_for(group_, call));
    const bool sending = call.kind == Kind::send;
    message.direction = sending ? Direction::send : Direction::receive;
    if (call.kind == Kind::connect) message.direction = Direction::connect;
    message.data = sending ? const_cast<std::byte*>(call.in.data) : call.out.data;
    message.header.count = sending ? call.in.count : call.out.count;
    message.header.bytes = message.header.count * size_of(call.type);
  }
  own.open_parts = own.messages.size();
  const bool few = own.messages.size() <= inline_messages;
  for (Transfer& message : own.messages) {
    transport_->start(message, few && message.header.bytes <= inline_bytes);
  }
}

void HostBackend::start_collectives(WorkState& work) {
  HostWork& own = host_work(work);
  ++own.open_parts;
  collectives_.push(work);
  if (collectives_.front() != &work) return;
  const Call& call = work.calls.front();
  if (work.calls.size() > 1 ||
      call.in.count * size_of(call.type) > inline_messages * inline_bytes) {
    return transport_->request_turn(*this);
  }
  transport_->cancel_turn(*this);
  own.next_call = 1;
  // The handler is quickest from the loop, so a call that is finished already waits for that.
  if (executor_.begin(work, call) == ScheduleExecutor::Step::finished)
    transport_->request_turn(*this);
}

bool HostBackend::progress() {
  try {
    return advance_collective();
  } catch (const std::bad_alloc&) {
    on_out_of_memory();
    return true;
  }
}

bool HostBackend::advance_collective() {
  WorkState* const work = collectives_.front();
  if (work == nullptr) return false;
  HostWork& own = host_work(*work);
  const auto find_next = [&] {
    while (own.next_call < work->calls.size() && !is_collective(work->calls[own.next_call].kind)) {
      ++own.next_call;
    }
    return own.next_call < work->calls.size();
  };
  ScheduleExecutor::Step step = ScheduleExecutor::Step::finished;
  if (executor_.running()) {
    step = executor_.step();
  } else if (find_next()) {
    step = executor_.begin(*work, work->calls[own.next_call++]);
  }
  if (step != ScheduleExecutor::Step::finished) return step == ScheduleExecutor::Step::advanced;
  if (!find_next()) {
    collectives_.remove(*work);
    finish_part(*work);
  }
  if (!collectives_.empty()) transport_->request_turn(*this);
  return true;
}

void HostBackend::on_transfer_ended(Transfer& transfer) {
  const Kind kind = transfer.header.kind;
  if (transfer.stage == Transfer::Stage::mismatched) {
    on_mismatch(transfer);
  } else if (core::is_message(kind) || kind == Kind::connect) {
    finish_part(*transfer.work);
  } else {
    executor_.on_transfer_ended(transfer);
  }
}

void HostBackend::finish_part(WorkState& work) {
  HostWork& own = host_work(work);
  if (--own.open_parts != 0) return;
  for (const Transfer& message : own.messages) {
    if (message.direction != Direction::receive) continue;
    const int sender = group_.find_member(message.peer);
    group_.order().note_delivery(sender, Memory::host);
    if (work.received.peer >= 0) continue;
    work.received = {sender, message.arrived.tag,
                     message.arrived.bytes / size_of(message.header.data_type)};
  }
  group_.runtime().finish(work);
}

void HostBackend::close() {
  if (const auto transport = std::exchange(transport_, nullptr)) {
    transport->remove_client(*this, group_.id);
  }
}

}  // namespace tutti::host
