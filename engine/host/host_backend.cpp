#include "host/host_backend.hpp"

#include <algorithm>
#include <array>
#include <new>
#include <utility>

#include "core/cancellation.hpp"
#include "core/validate.hpp"
#include "os/memory_reserve.hpp"

namespace tutti::host {
namespace {

using core::Call;
using core::ErrorInfo;
using core::is_collective;
using core::Kind;
using core::WorkState;
using Direction = Transfer::Direction;

}  // namespace

HostBackend::HostBackend(core::GroupState& group, std::shared_ptr<Transport> transport,
                         Topology topology, bool reproducible)
    : group_(group),
      transport_(std::move(transport)),
      executor_(group, *transport_, *this, std::move(topology), reproducible),
      stall_analysis_(group, transport_->matcher(), executor_) {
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
  } else if (group_.sequencer().departures() != 0) {
    fail_if_stuck(work);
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
    message.resizable = work.resizable;
    if (work.resizable != nullptr) message.header.bytes = work.resizable->max_bytes();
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
  if (executor_.running()) {  // It has adopted the work.
    own.next_call = 1;
    return;
  }
  const Call& call = work.calls.front();
  if (work.calls.size() > 1 || work.resizable != nullptr ||
      call.in.count * size_of(call.type) > inline_messages * inline_bytes) {
    return transport_->request_turn(*this);
  }
  transport_->cancel_turn(*this);
  own.next_call = 1;
  // Handlers run fastest from the event loop, so even a finished call is completed from there.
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
    const Call& call = work->calls[own.next_call++];
    step = executor_.begin(*work, work->resizable != nullptr ? resizing_.begin(*work) : call);
  }
  while (step == ScheduleExecutor::Step::finished && work->resizable != nullptr) {
    core::MaybeError fault;
    const Call* const next = resizing_.next(*work, fault);
    if (fault) group_.fail(*fault);
    if (fault) return true;
    if (next == nullptr) break;
    step = executor_.begin(*work, *next);
  }
  if (step == ScheduleExecutor::Step::mismatched) [[unlikely]] {
    const Region::Mismatch found = executor_.mismatch();
    on_mismatch(*work, found.rank, found.theirs, found.own);
    return true;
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
  if (transfer.stage == Transfer::Stage::out_of_memory) {
    on_out_of_memory();
  } else if (transfer.stage == Transfer::Stage::mismatched && transfer.resizable != nullptr &&
             transfer.arrived.bytes > transfer.header.bytes) {
    group_.fail(*core::check_arrival(*transfer.work, transfer.arrived.bytes));
  } else if (transfer.stage == Transfer::Stage::mismatched) {
    on_mismatch(*transfer.work, group_.find_member(transfer.peer), transfer.arrived.signature(),
                transfer.header.signature());
  } else if (core::is_message(kind) || kind == Kind::connect) {
    finish_part(*transfer.work);
  } else {
    executor_.on_transfer_ended(transfer);
  }
}

void HostBackend::finish_part(WorkState& work) {
  HostWork& own = host_work(work);
  if (--own.open_parts != 0) return;
  auto next = own.messages.begin();
  for (Call& call : work.calls) {
    if (is_collective(call.kind)) continue;
    const Transfer& message = *next++;
    if (call.kind != Kind::recv) continue;
    const int sender = group_.find_member(message.peer);
    group_.sequencer().note_delivery(sender, Memory::host);
    call.received = {sender, message.arrived.tag, message.arrived.bytes / call.element_size()};
    if (work.resizable != nullptr) work.resizable->report(std::array{message.arrived.bytes});
  }
  group_.runtime().finish(work);
}

void HostBackend::close() {
  if (const auto transport = std::exchange(transport_, nullptr)) {
    transport->remove_client(*this, group_.id);
    executor_.close();
  }
}

void HostBackend::stop_transfers(WorkState& work) {
  for (Transfer& message : host_work(work).messages) transport_->cancel(message);
  const bool running = collectives_.front() == &work;
  collectives_.remove(work);
  if (!running) return;
  executor_.stop();
  transport_->request_turn(*this);
}

void HostBackend::stop(WorkState& work, const ErrorInfo& cause) {
  stop_transfers(work);
  group_.runtime().finish(work, work.make_error(cause));
}

bool HostBackend::withdraw(WorkState& work) {
  const auto& messages = host_work(work).messages;
  const auto unmatched = [](const Transfer& message) {
    return message.stage == Transfer::Stage::posted;
  };
  if (messages.size() != work.calls.size() || !std::ranges::all_of(messages, unmatched))
    return false;
  stop_transfers(work);
  return true;
}

void HostBackend::fail() {
  const ErrorInfo cause = *group_.failure();
  for (WorkState& work : group_.operations()) {
    if (work.backend == this) stop(work, cause);
  }
  close();
}

void HostBackend::on_out_of_memory() {
  const std::string description = os::spend_memory_reserve();
  group_.fail(group_.error_by_rank(group_.rank, Errc::resource_exhausted, description));
}

void HostBackend::on_mismatch(WorkState& work, int member, const core::Signature& members_call,
                              const core::Signature& own_call) {
  ErrorInfo cause = core::mismatch(group_, member, members_call, group_.rank, own_call);
  // A rank skips a collective when it rejects the call, so wait for its report of the reason.
  const bool skipped = !core::is_message(own_call.kind) && members_call.number != own_call.number;
  skipped ? core::fail_after(work, report_grace, std::move(cause)) : group_.fail(std::move(cause));
}

bool HostBackend::waits_for_message(const WorkState& work, std::size_t call) const {
  if (!core::is_message(work.calls[call].kind)) return false;
  const auto place = std::ranges::count_if(std::span(work.calls).first(call), [](const auto& each) {
    return !core::is_collective(each.kind);
  });
  return host_work(work).messages[static_cast<std::size_t>(place)].open();
}

void HostBackend::explain(const WorkState& work, ErrorInfo& cause) const {
  stall_analysis_.explain(work, cause);
}

void HostBackend::fail_if_stuck(WorkState& work) {
  const core::MaybeError fault = stall_analysis_.check(work);
  if (!fault) return;
  // A batch may have started exchanges with live ranks, which would wait forever for the rest.
  if (work.calls.size() > 1 && !withdraw(work)) {
    group_.fail(*fault);
  } else {
    stop(work, *fault);
  }
}

void HostBackend::recheck() {
  std::vector<WorkState*> works;
  for (WorkState& work : group_.operations()) {
    if (work.backend == this) works.push_back(&work);
  }
  for (WorkState* work : works) {
    if (!work->done) fail_if_stuck(*work);
  }
}

void HostBackend::note_departure() {
  const int member = group_.sequencer().latest_departure();
  transport_->matcher().expect_last(group_.id, group_.world_rank(member),
                                    group_.sequencer().host_messages_from(member));
  transport_->drain(group_.world_rank(member));
  recheck();
}

}  // namespace tutti::host
