#include "host/transport.hpp"

#include <utility>

namespace tutti::host {
namespace {

using namespace std::chrono_literals;

/// A poll starts no new step after this long. A step moves a frame or reduces a piece.
constexpr core::Duration time_slice = 50us;

}  // namespace

Transport::Transport(core::Runtime& runtime, int rank, int size, Connect connect)
    : runtime_(runtime),
      rank_(rank),
      connect_(std::move(connect)),
      channels_(static_cast<std::size_t>(size)) {}

Channel& Transport::channel(int peer) {
  auto& slot = channels_[static_cast<std::size_t>(peer)];
  if (!slot) {
    slot = std::make_unique<Channel>(peer, matcher_, ended_);
    if (peer == rank_) slot->attach(make_self_link());
  }
  return *slot;
}

void Transport::activate(Channel& channel) {
  if (!active_.holds(channel)) active_.push(channel);
  if (!channel.problem().empty()) needs_recheck_ = true;
  runtime_.wake();
}

void Transport::attach(int peer, std::unique_ptr<Link> link) {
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

void Transport::close() {
  for (auto& each : channels_) each.reset();
}

void Transport::remove_client(Client& client, std::uint64_t group) {
  std::erase(clients_, &client);
  turns_.remove(client);
  core::List<Early> parked;
  matcher_.close(group, parked);
  while (Early* early = parked.pop()) channel(early->peer).receiver.discard(*early);
}

void Transport::request_link(int peer) {
  Channel& to = channel(peer);
  if (!to.has_link() && !std::exchange(to.link_requested, true)) connect_(peer);
}

void Transport::request_turn(Client& client) {
  turns_.push(client);
  runtime_.wake();
}

void Transport::start(Transfer& transfer) {
  if (transfer.direction == Transfer::Direction::receive) {
    start_receive(transfer);
    return;
  }
  request_link(transfer.peer);
  Channel& to = *(transfer.channel = &channel(transfer.peer));
  if (transfer.direction == Transfer::Direction::send) {
    to.sender.start(transfer);
  } else {
    to.await_link(transfer);
  }
  activate(to);
}

void Transport::start_receive(Transfer& receive) {
  const bool listening_to_all = matcher_.expects_any_peer();
  if (Early* early = matcher_.take_early_or_post(receive)) {
    Channel& from = channel(early->peer);
    from.receiver.deliver(receive, *early);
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
  if (transfer.channel != nullptr && transfer.open()) {
    transfer.channel->sender.cancel(transfer);
    transfer.channel->receiver.cancel(transfer);
  }
  if (transfer.stage == Transfer::Stage::posted) matcher_.unpost(transfer);
  transfer.unlink();
  transfer.stage = Transfer::Stage::done;
}

bool Transport::step(core::TimePoint until) {
  bool advanced = false;
  if (Client* client = turns_.pop()) {
    client->take_turn();
    advanced = true;
  }
  for (Channel& each : active_) {
    if (!each.step()) continue;
    advanced = true;
    needs_recheck_ = needs_recheck_ || each.peer_has_left || !each.problem().empty();
    if (runtime_.now() < until) continue;
    // The channels that were not reached go first next time.
    while (active_.back() != &each) active_.push(*active_.front());
    break;
  }
  while (Transfer* transfer = ended_.pop()) {
    transfer->client->on_transfer_ended(*transfer);
    advanced = true;
  }
  if (std::exchange(needs_recheck_, false)) {
    for (Client* client : std::vector(clients_)) client->recheck();
  }
  return advanced;
}

core::Activity Transport::poll(core::Lock& /*lock*/) {
  if (active_.empty() && turns_.empty()) return core::Activity::idle;
  const core::TimePoint until = runtime_.now() + time_slice;
  bool advanced = false;
  while (step(until)) {
    advanced = true;
    if (runtime_.has_finished_waits() || runtime_.now() >= until) break;
  }
  if (advanced) return core::Activity::advanced;
  const bool busy = active_.find([](const Channel& each) { return each.busy(); }) != nullptr;
  return busy && runtime_.busy() ? core::Activity::waiting : core::Activity::idle;
}

void Transport::rest() {
  for (Channel& each : active_) {
    each.rest(runtime_.busy());
    if (!each.busy()) active_.remove(each);
  }
}

}  // namespace tutti::host
