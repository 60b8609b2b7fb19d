#include "support/network.hpp"

#include <algorithm>
#include <utility>

namespace test {

using namespace std::chrono_literals;
using tutti::control::Bytes;
using Rebuff = tutti::control::Membership::Rebuff;

void Network::Node::send(LinkId link, tutti::control::Frame frame) {
  if (!frame.empty()) ++sent;
  Pipe& pipe = network.pipe_from(rank, link);
  pipe.last_arrival = std::max(pipe.last_arrival, network.now_ + network.delay());
  network.carry(rank, pipe.to, pipe.last_arrival,
                [&own = network, &pipe, link, bytes = Bytes(frame.begin(), frame.end())] {
                  if (!pipe.reset) own[pipe.to].overlay->receive(link, bytes, own.now_);
                });
}

void Network::Node::deliver(const Notice& notice) {
  heard.push_back(notice);
  if (network.on_notice) network.on_notice(rank, notice);
}

long Network::Node::told(Notice::Type type, int subject) const {
  return std::ranges::count_if(
      heard, [&](const Notice& each) { return each.type == type && each.rank == subject; });
}

Network::Network(int size, unsigned seed, Duration longest_delay)
    : random_(seed), longest_delay_(longest_delay) {
  for (int rank = 0; rank < size; ++rank) add_node();
  for (int rank = 0; rank < size; ++rank) start(rank, size);
  run(100ms + (4 * longest_delay));
}

Network::Node& Network::add_node() {
  Node& node = nodes_.emplace_back(*this, size());
  node.state = State::frozen;
  return node;
}

void Network::start(int rank, int size) {
  Node& node = (*this)[rank];
  node.overlay = std::make_unique<tutti::control::Overlay>(
      node, tutti::control::Membership::Settings{rank, size, liveness, liveness / 5}, now_);
  at(rank, {}, [] {});
  thaw(rank);
}

Network::Duration Network::delay() {
  if (longest_delay_ == Duration::zero()) return 1ms;
  return 50us + Duration(random_() % static_cast<std::uint64_t>(longest_delay_.count()));
}

void Network::run(Duration length) {
  const TimePoint end = now_ + length;
  while (!events_.empty() && events_.begin()->first <= end) {
    const auto event = events_.extract(events_.begin());
    now_ = event.key();
    event.mapped()();
  }
  now_ = end;
}

void Network::act(int rank, const Action& action) {
  Node& node = (*this)[rank];
  if (node.state == State::frozen) node.backlog.push_back(action);
  if (node.state != State::running) return;
  action();
  const TimePoint next = node.overlay->tick(now_);
  if (node.leaving && node.overlay->membership.goodbye_heard()) return kill(rank);
  if (next == tutti::core::never || (node.tick_at > now_ && node.tick_at <= next)) return;
  node.tick_at = next;
  at(rank, next - now_, [] {});
}

void Network::at(int rank, Duration delay, Action action) {
  events_.emplace(now_ + delay, [this, rank, action = std::move(action)] { act(rank, action); });
}

void Network::carry(int from, int to, TimePoint arrival, Action action) {
  events_.emplace(arrival, [this, from, to, action = std::move(action)] {
    if ((*this)[from].cut_off == (*this)[to].cut_off) return act(to, action);
    held_.emplace_back([this, to, action] { act(to, action); });
  });
}

void Network::heal() {
  for (Node& node : nodes_) node.cut_off = false;
  // A link whose sender has closed it meanwhile ends in a reset.
  for (auto& link : links_) {
    for (Pipe& pipe : link) pipe.reset = pipe.reset || (pipe.closed && pipe.crossed_the_cut);
  }
  for (const Action& action : std::exchange(held_, {})) action();
}

void Network::thaw(int rank) {
  (*this)[rank].state = State::running;
  for (const Action& action : std::exchange((*this)[rank].backlog, {})) act(rank, action);
}

void Network::kill(int rank) {
  Node& node = (*this)[rank];
  node.state = State::gone;
  for (const LinkId link : node.links) {
    Pipe& pipe = pipe_from(rank, link);
    if (!node.leaving && !pipe.closed && random_() % 2 == 0) pipe.reset = true;
    hang_up(rank, link);
  }
  for (const int dialer : std::exchange(node.dialers, {})) accept(dialer, rank);
}

void Network::leave(int rank) {
  at(rank, {}, [this, rank] {
    (*this)[rank].leaving = true;
    (*this)[rank].overlay->membership.leave(now_);
  });
}

void Network::drop_frames(int from, int to) {
  for (const LinkId link : (*this)[from].links) {
    if (Pipe& pipe = pipe_from(from, link); pipe.to == to) pipe.reset = true;
  }
}

Network::Pipe& Network::pipe_from(int rank, LinkId link) {
  return links_[link][links_[link][0].to == rank ? 1 : 0];
}

void Network::hang_up(int from, LinkId link) {
  Pipe& pipe = pipe_from(from, link);
  if (std::exchange(pipe.closed, true)) return;
  pipe.crossed_the_cut = (*this)[from].cut_off != (*this)[pipe.to].cut_off;
  pipe.last_arrival = std::max(pipe.last_arrival, now_ + delay());
  carry(from, pipe.to, pipe.last_arrival, [this, &pipe, link] {
    (*this)[pipe.to].overlay->membership.link_down(link, !pipe.reset, now_);
  });
}

void Network::dial(int from, int to) {
  const Action arrive = [this, from, to] {
    (*this)[to].dialers.push_back(from);
    if ((*this)[to].state == State::gone) return accept(from, to);
    act(to, [this, from, to] { accept(from, to); });
  };
  events_.emplace(now_ + delay(), [this, from, to, arrive] {
    (*this)[from].cut_off == (*this)[to].cut_off ? arrive() : held_.push_back(arrive);
  });
}

void Network::accept(int from, int to) {
  Node& target = (*this)[to];
  const bool gone = target.state == State::gone;
  if (!gone && from >= target.overlay->membership.size()) {
    return at(to, 5ms, [this, from, to] { accept(from, to); });
  }
  std::erase(target.dialers, from);
  const TimePoint answered = now_ + delay();
  if (gone || target.overlay->membership.has_lost(from)) {
    return carry(to, from, answered, [this, from, to, gone] {
      (*this)[from].overlay->membership.dial_failed(to, gone ? Rebuff::vacant : Rebuff::evicted,
                                                    "refused", now_);
    });
  }
  const LinkId id = links_.size();
  links_.push_back({Pipe{from, answered}, Pipe{to, now_}});
  (*this)[from].links.push_back(id);
  target.links.push_back(id);
  carry(to, from, answered,
        [this, from, to, id] { (*this)[from].overlay->membership.link_up(id, to, true, now_); });
  target.overlay->membership.link_up(id, from, false, now_);
  if ((*this)[from].state == State::gone) hang_up(from, id);
}

}  // namespace test
