// The healthy path. What happens when a work cannot finish is in host_faults.cpp.

#include "host/host_backend.hpp"

#include <algorithm>
#include <utility>

#include "host/host_work.hpp"

namespace tutti::host {
namespace {

using core::Call;
using core::Kind;
using core::WorkState;
using Direction = Transfer::Direction;

bool is_collective(const Call& call) {
  return !core::is_message(call.kind) && call.kind != Kind::connect;
}

}  // namespace

HostBackend::HostBackend(core::GroupState& group, std::shared_ptr<Transport> transport)
    : group_(group), transport_(std::move(transport)), rounds_(group.rank, group.size()) {
  transport_->add_client(*this);
}

void HostBackend::request_links(std::span<const int> peers) {
  if (!transport_) return;
  for (const int peer : peers) transport_->request_link(group_.world_rank(peer));
}

void HostBackend::plan_connect(WorkState& work, std::span<const int> peers, bool /*everyone*/) {
  for (const int peer : peers) work.calls.push_back({.kind = Kind::connect, .peer = peer});
}

void HostBackend::prepare(Transfer& transfer, WorkState& work, const Call& call, int peer) {
  transfer.peer = peer == any_peer ? any_peer : group_.world_rank(peer);
  transfer.header = {.kind = call.kind,
                     .data_type = call.type,
                     .op = call.op,
                     .tag = is_collective(call) ? call.peer : call.tag,
                     .group = group_.id,
                     .generation = group_.generation,
                     .number = call.number};
  transfer.client = this;
  transfer.work = &work;
}

void HostBackend::start(core::Lock& /*lock*/, WorkState& work) {
  HostWork& own = host_work(work);
  own.messages.clear();
  own.next_call = 0;
  for (const Call& call : work.calls) {
    if (is_collective(call)) continue;
    Transfer& message = own.messages.emplace_back();
    prepare(message, work, call, call.peer);
    const bool sending = call.kind == Kind::send;
    message.direction = sending ? Direction::send : Direction::receive;
    if (call.kind == Kind::connect) message.direction = Direction::connect;
    message.data = sending ? const_cast<std::byte*>(call.in.data) : call.out.data;
    message.header.count = sending ? call.in.count : call.out.count;
    message.header.bytes = message.header.count * size_of(call.type);
  }
  own.open_parts = own.messages.size();
  if (own.messages.size() < work.calls.size()) {
    ++own.open_parts;
    if (collectives_.empty()) transport_->request_turn(*this);
    collectives_.push(work);
  }
  for (Transfer& message : own.messages) transport_->start(message);
  group_.runtime().wake();
  if (own.open_parts == 0) {
    group_.runtime().finish(work);
  } else if (group_.order().departures() != 0) {
    check(work);
  }
}

void HostBackend::take_turn() {
  WorkState* const work = collectives_.front();
  if (work == nullptr) return;
  HostWork& own = host_work(*work);
  const auto find_next = [&] {
    while (own.next_call < work->calls.size() && !is_collective(work->calls[own.next_call])) {
      ++own.next_call;
    }
    return own.next_call < work->calls.size();
  };
  if (!schedule_ && find_next()) {
    rounds_.work = work;
    rounds_.call = &work->calls[own.next_call++];
    schedule_ = plan(rounds_);
  }
  rounds_.messages.clear();
  if (schedule_.resume()) {
    start_round(*work);
    return;
  }
  schedule_ = {};
  round_.clear();
  if (!find_next()) {
    collectives_.remove(*work);
    finish_part(*work);
  }
  if (!collectives_.empty()) transport_->request_turn(*this);
}

void HostBackend::start_round(WorkState& work) {
  round_.clear();
  for (const Rounds::Message& message : rounds_.messages) {
    Transfer& transfer = round_.emplace_back();
    prepare(transfer, work, *rounds_.call, message.peer);
    transfer.direction = message.sending ? Direction::send : Direction::receive;
    transfer.data = message.data;
    transfer.header.count = message.count;
    transfer.header.bytes = message.bytes;
  }
  open_in_round_ = round_.size();
  if (round_.empty()) transport_->request_turn(*this);
  for (Transfer& transfer : round_) transport_->start(transfer);
}

void HostBackend::on_transfer_ended(Transfer& transfer) {
  const Kind kind = transfer.header.kind;
  if (transfer.stage == Transfer::Stage::mismatched) {
    const int sender = group_.find_member(transfer.peer);
    group_.fail(
        {Errc::mismatch,
         core::text(group_.describe(sender), " called ", transfer.arrived.signature(), " where ",
                    group_.describe(group_.rank), " called ", transfer.header.signature()),
         {transfer.peer, group_.world_rank(group_.rank)}});
  } else if (core::is_message(kind) || kind == Kind::connect) {
    finish_part(*transfer.work);
  } else if (--open_in_round_ == 0) {
    transport_->request_turn(*this);
  }
}

void HostBackend::finish_part(WorkState& work) {
  HostWork& own = host_work(work);
  if (--own.open_parts != 0) return;
  const auto receive = std::ranges::find(own.messages, Direction::receive, &Transfer::direction);
  if (receive != own.messages.end()) {
    work.received = {group_.find_member(receive->peer), receive->arrived.tag,
                     receive->arrived.bytes / size_of(receive->header.data_type)};
  }
  group_.runtime().finish(work);
}

void HostBackend::close() {
  if (const auto transport = std::exchange(transport_, nullptr)) {
    transport->remove_client(*this, group_.id);
  }
}

}  // namespace tutti::host
