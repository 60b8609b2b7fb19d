#include "host/schedule_executor.hpp"

#include <algorithm>
#include <utility>

namespace tutti::host {
namespace {

using Way = RoundBuilder::Way;

constexpr int max_peeks = 128;

}  // namespace

FrameHeader ScheduleExecutor::header_of(const Message& message) const {
  FrameHeader header = header_;
  header.count = message.count;
  header.bytes = message.bytes;
  return header;
}

Channel& ScheduleExecutor::channel_of(const Message& message) const {
  return transport_.channel(group_.world_rank(message.peer));
}

ScheduleExecutor::Step ScheduleExecutor::begin(core::WorkState& work, const core::Call& call) {
  rounds_.work = &work;
  rounds_.call = &call;
  header_ = header_for(group_, call);
  program_.begin(rounds_);
  return proceed(program_.next(rounds_));
}

ScheduleExecutor::Step ScheduleExecutor::step() {
  if (peeks_left_ != 0) return peek();
  if (rounds_.copy.bytes != 0) {
    copy_slice();
    return Step::advanced;
  }
  std::vector<Transfer>& ended = recent_[current_].transfers;
  // The receives are the last of the round's transfers.
  auto transfer = ended.end() - std::ssize(rounds_.receives);
  for (const Message& receive : rounds_.receives) {
    const std::byte* const in_place_data = (transfer++)->in_place_data;
    if (receive.way == Way::receive_in_place) {
      rounds_.source(receive.peer) = in_place_data != nullptr ? in_place_data : receive.data;
    }
  }
  const bool more = program_.next(rounds_);
  for (Transfer& each : ended) {
    if (each.in_place_data != nullptr) transport_.cancel(each);
  }
  return proceed(more);
}

ScheduleExecutor::Step ScheduleExecutor::proceed(bool more) {
  if (more) {
    start_round();
    return Step::advanced;
  }
  program_.clear();
  for (Round& round : recent_) round.transfers.clear();
  return Step::finished;
}

bool ScheduleExecutor::send_at_once(const Message& send) {
  return send.bytes <= inline_bytes &&
         channel_of(send).sender.send_at_once(header_of(send), send.data);
}

bool ScheduleExecutor::can_watch() const {
  const std::vector<Message>& receives = rounds_.receives;
  if (!rounds_.topology.shares_memory || receives.empty() || receives.size() > inline_messages) {
    return false;
  }
  // Only a link's first frame can be peeked at. Receives from one peer are adjacent.
  int previous = -1;
  for (const Message& receive : receives) {
    if (receive.bytes > inline_bytes || receive.peer == previous) return false;
    previous = receive.peer;
  }
  return true;
}

void ScheduleExecutor::start_round() {
  current_ = 1 - current_;
  Round& round = recent_[current_];
  round.transfers.clear();
  round.transfers.reserve(rounds_.sends.size() + rounds_.receives.size());
  const bool few = rounds_.sends.size() <= inline_messages;
  for (const Message& send : rounds_.sends) {
    if (few && send_at_once(send)) continue;
    transport_.start(add_transfer(send), few && send.bytes <= inline_bytes);
  }
  RoundBuilder::Copy& copy = rounds_.copy;
  if (copy.from == copy.to) copy.bytes = 0;
  if (copy.bytes != 0 && copy.bytes <= inline_bytes) {
    std::copy_n(copy.from, std::exchange(copy.bytes, 0), copy.to);
  }
  if (round.open == 0 && copy.bytes == 0 && can_watch()) {
    peeks_left_ = max_peeks;
  } else {
    post_receives();
  }
  if (round.open == 0 || copy.bytes != 0) transport_.request_turn(client_);
}

ScheduleExecutor::Step ScheduleExecutor::peek() {
  peeked_.clear();
  for (const Message& receive : rounds_.receives) {
    Channel& channel = channel_of(receive);
    const Receiver::PeekResult result = channel.receiver.peek(header_of(receive));
    if (result == Receiver::PeekResult::nothing && peeks_left_ > 1) {
      --peeks_left_;
      transport_.keep_turn(client_);
      return Step::waiting;
    }
    if (result != Receiver::PeekResult::message) {
      stop_watching();
      return Step::advanced;
    }
    peeked_.push_back(&channel);
  }
  peeks_left_ = 0;
  auto channel = peeked_.begin();
  for (const Message& receive : rounds_.receives) {
    const std::byte* const payload = (*channel++)->receiver.peeked_payload();
    if (receive.way == Way::receive_in_place) {
      rounds_.source(receive.peer) = payload;
    } else {
      std::copy_n(payload, receive.bytes, receive.data);
    }
  }
  const bool more = program_.next(rounds_);
  for (Channel* each : peeked_) transport_.consume_peeked(*each);
  return proceed(more);
}

void ScheduleExecutor::stop_watching() {
  if (std::exchange(peeks_left_, 0) == 0) return;
  transport_.cancel_turn(client_);
  post_receives();
}

Transfer& ScheduleExecutor::add_transfer(const Message& message) {
  Transfer& transfer = recent_[current_].transfers.emplace_back(
      client_, *rounds_.work, group_.world_rank(message.peer), header_of(message));
  transfer.data = message.data;
  transfer.round = message.way == Way::send_ahead ? 1 - current_ : current_;
  ++recent_[transfer.round].open;
  return transfer;
}

void ScheduleExecutor::post_receives() {
  for (const Message& receive : rounds_.receives) {
    Transfer& transfer = add_transfer(receive);
    transfer.direction = Transfer::Direction::receive;
    transfer.allows_in_place = receive.way == Way::receive_in_place;
    transport_.start(transfer, false);
  }
}

void ScheduleExecutor::copy_slice() {
  RoundBuilder::Copy& copy = rounds_.copy;
  const std::size_t slice = std::min(copy.bytes, max_payload);
  std::copy_n(copy.from, slice, copy.to);
  copy = {copy.from + slice, copy.to + slice, copy.bytes - slice};
  if (recent_[current_].open == 0 || copy.bytes != 0) transport_.request_turn(client_);
}

void ScheduleExecutor::on_transfer_ended(const Transfer& transfer) {
  if (--recent_[transfer.round].open == 0 && transfer.round == current_) {
    transport_.request_turn(client_);
  }
}

void ScheduleExecutor::stop() {
  for (Round& round : recent_) {
    for (Transfer& transfer : round.transfers) transport_.cancel(transfer);
    round = {};
  }
  rounds_.copy = {};
  peeks_left_ = 0;
  program_.clear();
}

void ScheduleExecutor::add_open_transfers(std::vector<const Transfer*>& open) const {
  for (const Round& round : recent_) {
    for (const Transfer& transfer : round.transfers) {
      if (transfer.open()) open.push_back(&transfer);
    }
  }
}

void ScheduleExecutor::add_watched_peers(std::vector<int>& peers) const {
  if (peeks_left_ == 0) return;
  for (const Message& receive : rounds_.receives) {
    if (channel_of(receive).receiver.peek(header_of(receive)) != Receiver::PeekResult::message) {
      peers.push_back(group_.world_rank(receive.peer));
    }
  }
}

}  // namespace tutti::host
