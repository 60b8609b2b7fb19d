#include "host/schedule_executor.hpp"

#include <algorithm>
#include <utility>

#include "host/reduce/copy.hpp"

namespace tutti::host {
namespace {

using Way = RoundBuilder::Way;

/// After this many polls in vain, a group leaves the turns to the groups that can use them.
constexpr int max_idle_polls = 1024;

}  // namespace

ScheduleExecutor::ScheduleExecutor(const core::GroupState& group, Transport& transport,
                                   TransportUser& client, Topology topology, bool reproducible)
    : group_(group),
      transport_(transport),
      client_(client),
      topology_(std::move(topology)),
      rounds_(group.rank, group.size(), reproducible),
      setup_(group, transport, topology_),
      needs_setup_(topology_.shares_memory()) {}

ScheduleExecutor::Step ScheduleExecutor::begin(core::WorkState& work, const core::Call& call) {
  rounds_.work = &work;
  rounds_.call = &call;
  header_ = header_for(group_, call);
  running_ = true;
  if (std::exchange(needs_setup_, false)) [[unlikely]] {
    setting_up_ = setup_.run(rounds_);
  } else {
    program_.begin();
  }
  return proceed(next_round());
}

void ScheduleExecutor::adopt(core::WorkState& work) {
  rounds_.work = &work;
  rounds_.call = &work.calls.front();
  program_.begin();
  local_->skip_first_write();
  running_ = true;
  transport_.request_turn(client_);
}

bool ScheduleExecutor::next_round() {
  if (setting_up_) [[unlikely]] {
    rounds_.clear();
    if (setting_up_.resume()) return true;
    setting_up_ = {};
    region_ = setup_.region();
    if (region_ != nullptr) program_.use_region(*region_, topology_);
    local_ = program_.local();
    program_.begin();
  }
  return program_.next();
}

ScheduleExecutor::Step ScheduleExecutor::step() {
  if (waits_for_region()) return poll_region();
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
  const bool more = next_round();
  for (Transfer& each : ended) {
    if (each.in_place_data != nullptr) transport_.cancel(each);
  }
  return proceed(more);
}

ScheduleExecutor::Step ScheduleExecutor::poll_region() {
  if (region_->poll()) return proceed(program_.next());
  if (region_->mismatch()) return Step::mismatched;
  const bool gives_way = ++idle_polls_ % max_idle_polls == 0 && transport_.has_turns();
  transport_.keep_turn(client_);
  if (gives_way) park();
  return Step::waiting;
}

ScheduleExecutor::Step ScheduleExecutor::proceed(bool more) {
  if (!more) {
    running_ = false;
    program_.clear();
    for (Round& round : recent_) round.transfers.clear();
    return Step::finished;
  }
  if (waits_for_region()) {
    idle_polls_ = 0;
    wake_peers();
    transport_.request_turn(client_);
  } else {
    start_round();
  }
  return Step::advanced;
}

void ScheduleExecutor::park() {
  if (waits_for_region() && region_->prepare_to_sleep()) transport_.park(client_);
}

void ScheduleExecutor::start_round() {
  current_ = 1 - current_;
  Round& round = recent_[current_];
  round.transfers.clear();
  round.transfers.reserve(rounds_.sends.size() + rounds_.receives.size());
  const bool few = rounds_.sends.size() <= inline_messages;
  for (const Message& send : rounds_.sends)
    transport_.start(add_transfer(send), few && send.bytes <= inline_bytes);
  RoundBuilder::Copy& copy = rounds_.copy;
  if (copy.from == copy.to) copy.bytes = 0;
  if (copy.bytes != 0 && copy.bytes <= inline_bytes) {
    std::copy_n(copy.from, std::exchange(copy.bytes, 0), copy.to);
  }
  for (const Message& receive : rounds_.receives) {
    Transfer& transfer = add_transfer(receive);
    transfer.direction = Transfer::Direction::receive;
    transfer.allows_in_place = receive.way == Way::receive_in_place;
    transport_.start(transfer, false);
  }
  if (round.open == 0 || copy.bytes != 0) transport_.request_turn(client_);
}

Transfer& ScheduleExecutor::add_transfer(const Message& message) {
  FrameHeader header = header_;
  header.count = message.count;
  header.bytes = message.bytes;
  Transfer& transfer = recent_[current_].transfers.emplace_back(
      client_, *rounds_.work, group_.world_rank(message.peer), header);
  transfer.data = message.data;
  transfer.round = message.way == Way::send_ahead ? 1 - current_ : current_;
  ++recent_[transfer.round].open;
  return transfer;
}

void ScheduleExecutor::copy_slice() {
  RoundBuilder::Copy& copy = rounds_.copy;
  const std::size_t slice = std::min(copy.bytes, max_payload);
  copy_bytes(copy.from, slice, copy.to);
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
  running_ = false;
  setting_up_ = {};
  program_.clear();
}

Region::Mismatch ScheduleExecutor::mismatch() const {
  Region::Mismatch found = region_->mismatch().value_or(Region::Mismatch{});
  found.rank = member_at(found.rank);
  return found;
}

void ScheduleExecutor::add_open_transfers(std::vector<const Transfer*>& open) const {
  for (const Round& round : recent_) {
    for (const Transfer& transfer : round.transfers) {
      if (transfer.open()) open.push_back(&transfer);
    }
  }
}

void ScheduleExecutor::add_awaited_peers(std::vector<int>& peers) const {
  if (!waits_for_region()) return;
  for (int rank = 0; rank < region_->size(); ++rank) {
    if (!region_->has_published(rank)) peers.push_back(group_.world_rank(member_at(rank)));
  }
}

}  // namespace tutti::host
