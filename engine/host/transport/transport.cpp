#include "host/transport/transport.hpp"

#include <new>
#include <utility>

#include "host/region/region.hpp"
#include "os/memory_reserve.hpp"

namespace tutti::host {
namespace {

using namespace std::chrono_literals;

/// After this long, a poll leaves the remaining channels for the next one.
constexpr core::Duration time_slice = 20us;

}  // namespace

Transport::Transport(core::Runtime& runtime, Handlers handlers)
    : runtime_(runtime),
      handlers_(std::move(handlers)),
      pool_({.max_blocks_per_chunk = 16, .largest_required_pool_block = 2 * max_payload}) {}

void Transport::set_ranks(int rank, std::size_t size) {
  rank_ = rank;
  channels_.resize(size);
}

Channel& Transport::make_channel(int peer) {
  auto& slot = channels_[static_cast<std::size_t>(peer)];
  slot = std::make_unique<Channel>(peer, matcher_, ended_, pool_);
  if (peer == rank_) slot->attach(make_self_link());
  return *slot;
}

void Transport::activate(Channel& channel) {
  if (!std::exchange(channel.polled, true)) active_.push(channel);
  if (!channel.problem().empty()) note_problem(channel);
  runtime_.wake();
}

void Transport::note_problem(const Channel& channel) {
  needs_recheck_ = true;
  handlers_.on_broken(channel.peer, channel.problem());
}

void Transport::deactivate(Channel& channel) {
  channel.polled = false;
  channel.awaiting() ? awaiting_.push(channel) : active_.remove(channel);
}

void Transport::attach(int peer, std::unique_ptr<Link> link) {
  std::erase(in_memory_, &channel(peer));
  if (link->is_memory()) in_memory_.push_back(&channel(peer));
  channel(peer).attach(std::move(link));
  activate(channel(peer));
}

void Transport::give_up(int peer, const std::string& problem) {
  channel(peer).give_up(problem);
  activate(channel(peer));
}

bool Transport::delivered(int peer) const {
  const auto& to = channels_[static_cast<std::size_t>(peer)];
  return !to || to->delivered();
}

void Transport::forget(int peer) {
  matcher_.drop_arrivals_from(peer);
  auto& slot = channels_[static_cast<std::size_t>(peer)];
  std::erase(in_memory_, slot.get());
  slot.reset();
}

void Transport::check_links(core::Duration interval, core::Duration stall_limit) {
  for (const auto& each : channels_) {
    if (!each) continue;
    const os::TcpHealth health = each->health();
    each->stalled = health == os::TcpHealth::retrying ? each->stalled + interval : 0s;
    if (health == os::TcpHealth::broken) handlers_.on_broken(each->peer, "was reset or timed out");
    if (each->stalled > stall_limit)
      handlers_.on_stalled(each->peer, core::format("has passed nothing for {}", stall_limit));
  }
}

void Transport::drain(int peer) {
  if (!knows(peer) || !channel(peer).sender.awaits_reply()) return;
  channel(peer).draining = true;
  activate(channel(peer));
}

void Transport::close() {
  in_memory_.clear();
  for (auto& each : channels_) each.reset();
  doorbell_.reset();
  regions_.clear();
}

void Transport::remove_client(TransportUser& client, std::uint64_t group) {
  clients_.remove(client);
  turns_.remove(client);
  if (latest_ == &client) latest_ = nullptr;
  regions_.erase(group);
  core::List<UnexpectedMessage> unmatched;
  matcher_.close(group, unmatched);
  while (UnexpectedMessage* unexpected = unmatched.pop())
    channel(unexpected->peer).receiver.discard(*unexpected);
}

void Transport::request_link(int peer) {
  Channel& to = channel(peer);
  if (!to.has_link() && !std::exchange(to.link_requested, true)) handlers_.connect(peer);
}

void Transport::request_turn(TransportUser& client) {
  turns_.push(client);
  latest_ = &client;
  runtime_.wake();
}

// The peer that it waits for may first have to send more messages than its link holds.
void Transport::park(TransportUser& client) {
  parked_.push(client);
  doorbell_->await(true);
  const bool was_reading_all = matcher_.reads_all_links();
  matcher_.set_reading_all(true);
  if (was_reading_all) return;
  for (const auto& each : channels_) {
    if (each && !std::exchange(each->polled, true)) active_.push(*each);
  }
}

// Between two rings it checks one client in each poll, which is quicker than the doorbell when
// there are few.
void Transport::unpark_clients() {
  if (const bool rung = doorbell_->answer(); !std::exchange(has_slept_, false) && !rung) {
    TransportUser& client = *parked_.front();
    return (client.was_woken() ? turns_ : parked_).push(client);
  }
  for (TransportUser& client : parked_) {
    if (client.was_woken()) turns_.push(client);
  }
  if (!parked_.empty()) doorbell_->await(true);
}

bool Transport::open_doorbell() {
  if (!doorbell_) doorbell_ = handlers_.open_doorbell();
  return doorbell_ != nullptr;
}

os::SharedMemory Transport::take_region(int peer, std::uint64_t group) {
  for (const os::UniqueFd& file : channel(peer).take_files()) {
    os::SharedMemory memory(file, sizeof group, Region::max_bytes, os::Pages::on_demand);
    if (!memory) continue;
    const std::uint64_t owner = Region::group_of(memory.bytes());
    if (matcher_.wants({.group = owner})) regions_[owner] = std::move(memory);
  }
  runtime_.wake();
  auto found = regions_.extract(group);
  return found ? std::move(found.mapped()) : os::SharedMemory();
}

void Transport::start(Transfer& transfer, bool at_once) {
  if (transfer.direction == Transfer::Direction::receive) {
    start_receive(transfer);
    return;
  }
  request_link(transfer.peer);
  Channel& to = *(transfer.channel = &channel(transfer.peer));
  if (transfer.direction == Transfer::Direction::send) {
    // When credit is low, leave the write to the channel's step, which also reads credit frames.
    at_once = at_once && !to.sender.has_output() && !to.sender.low_on_credit();
    to.sender.start(transfer);
    if (at_once) to.write();
  } else {
    to.await_link(transfer);
  }
  activate(to);
}

void Transport::start_receive(Transfer& receive) {
  const bool listening_to_all = matcher_.reads_all_links();
  if (UnexpectedMessage* unexpected = matcher_.take_unexpected_or_post(receive)) {
    Channel& from = channel(unexpected->peer);
    from.receiver.deliver(receive, *unexpected);
    activate(from);
  } else if (receive.peer != any_peer) {
    receive.channel = &channel(receive.peer);
    receive.channel->receiver.note_posted();
    activate(*receive.channel);
  } else if (!listening_to_all) {
    for (const auto& each : channels_) {
      if (each) activate(*each);
    }
  }
}

void Transport::cancel(Transfer& transfer) {
  if (transfer.channel != nullptr) {
    transfer.channel->sender.cancel(transfer);
    transfer.channel->receiver.cancel(transfer);
  }
  if (transfer.stage == Transfer::Stage::posted) matcher_.unpost(transfer);
  transfer.unlink();
  transfer.stage = Transfer::Stage::done;
}

bool Transport::step_channels(bool& busy) {
  const bool listening_to_all = matcher_.reads_all_links();
  bool advanced = false;
  core::TimePoint until;
  for (Channel& each : active_) {
    if (!each.step()) {
      if (each.draining) [[unlikely]] {
        each.draining = false;
        needs_recheck_ = true;
      }
      if (!each.busy()) deactivate(each);
      busy = busy || each.polled;
      continue;
    }
    if (matcher_.last_message_arrived()) needs_recheck_ = true;
    if (!each.problem().empty()) note_problem(each);
    const bool first = !std::exchange(advanced, true);
    if (active_.back() == &each) break;
    const core::TimePoint now = core::Clock::now();
    if (first) until = now + time_slice;
    if (now < until && listening_to_all == matcher_.reads_all_links()) continue;
    // The channels that were not reached go first next time, so that no peer is starved.
    while (active_.back() != &each) active_.push(*active_.front());
    break;
  }
  return advanced;
}

// Callers iterate over a copy, since one group's failure may remove other groups from the list.
std::vector<TransportUser*> Transport::copy_clients() const {
  std::vector<TransportUser*> clients;
  for (TransportUser& client : clients_) clients.push_back(&client);
  return clients;
}

bool Transport::notify_clients() {
  const bool news = !ended_.empty();
  while (Transfer* transfer = ended_.pop()) transfer->client->on_transfer_ended(*transfer);
  if (std::exchange(needs_recheck_, false)) {
    for (TransportUser* client : copy_clients()) client->recheck();
  }
  return news;
}

core::Activity Transport::poll(core::Lock& /*lock*/) {
  try {
    return advance();
  } catch (const std::bad_alloc&) {
    os::spend_memory_reserve();
    for (TransportUser* client : copy_clients()) client->on_out_of_memory();
    return core::Activity::advanced;
  }
}

core::Activity Transport::advance() {
  matcher_.set_reading_all(!parked_.empty());
  bool busy = false;
  bool advanced = !active_.empty() && step_channels(busy);
  if (!ended_.empty() || needs_recheck_) advanced = notify_clients() || advanced;
  if (!parked_.empty()) unpark_clients();
  if (TransportUser* client = turns_.pop()) advanced = client->progress() || advanced;
  if (advanced) return core::Activity::advanced;
  busy = busy || !turns_.empty() || !parked_.empty();
  return busy && runtime_.busy() ? core::Activity::waiting : core::Activity::idle;
}

bool Transport::shares_cpu(int cpu) {
  bool shared = latest_ != nullptr && latest_->shares_cpu(cpu);
  for (Channel* each : in_memory_) shared = each->shares_cpu(cpu) || shared;
  return shared;
}

void Transport::prepare_to_sleep() {
  for (TransportUser& client : turns_) client.prepare_to_sleep();
  if (!turns_.empty()) runtime_.wake();
  matcher_.set_reading_all(!parked_.empty());
  if (doorbell_) doorbell_->await(!parked_.empty());
  has_slept_ = true;
  active_.take_all(awaiting_);
  for (Channel& each : active_) {
    each.polled = true;
    if (!each.prepare_to_sleep(runtime_.busy())) runtime_.wake();
    if (!each.busy()) deactivate(each);
  }
}

}  // namespace tutti::host
