#include "support/network.hpp"

#include <algorithm>
#include <utility>

namespace test {

using namespace std::chrono_literals;
using tutti::control::Bytes;
using tutti::control::DialError;

namespace {

constexpr Network::Duration first_backoff = 200ms;

}  // namespace

void Network::Node::send(LinkId link, tutti::control::Frame frame) {
  if (frame.front() != static_cast<std::byte>(tutti::control::FrameKind::heartbeat)) ++sent;
  Pipe& pipe = network.pipe_from(rank, link);
  if (pipe.closed) return;
  network.enqueue(link, pipe, frame.size(),
                  [&own = network, &pipe, link, bytes = Bytes(frame.begin(), frame.end())] {
                    if (!pipe.lossy) own[pipe.to].protocol->receive(link, bytes, own.now_);
                  });
}

void Network::Node::deliver(const GossipMessage& notice) {
  heard.push_back(notice);
  if (network.on_notice) network.on_notice(rank, notice);
}

void Network::Node::renew(const tutti::control::Lease& lease) {
  if (network.on_lease) network.on_lease(rank, lease);
}

long Network::Node::told(GossipMessage::Type type, int subject) const {
  return std::ranges::count_if(
      heard, [&](const GossipMessage& each) { return each.type == type && each.rank == subject; });
}

Network::Network(int size, unsigned seed, Duration longest_delay)
    : random_(seed), longest_delay_(longest_delay) {
  for (int rank = 0; rank < size; ++rank) add_node();
  for (int rank = 0; rank < size; ++rank) start(rank, size);
  run(100ms + (6 * longest_delay));
}

Network::Node& Network::add_node() {
  Node& node = nodes_.emplace_back(*this, size());
  node.state = State::frozen;
  return node;
}

void Network::start(int rank, int size) {
  Node& node = (*this)[rank];
  node.protocol = std::make_unique<tutti::control::ControlProtocol>(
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
  const TimePoint next = node.protocol->tick(now_);
  if (node.leaving && node.protocol->membership.goodbye_heard()) return kill(rank);
  if (next == tutti::core::never || (node.tick_at > now_ && node.tick_at <= next)) return;
  node.tick_at = next;
  at(rank, next - now_, [] {});
}

void Network::at(int rank, Duration delay, Action action) {
  events_.emplace(now_ + delay, [this, rank, action = std::move(action)] { act(rank, action); });
}

void Network::set_paths(std::function<Path(int, int)> paths) { paths_ = std::move(paths); }

void Network::partition(std::vector<bool> sides, Path between) {
  set_paths([sides = std::move(sides), between](int from, int to) {
    const auto side = [&](int rank) {
      return sides[static_cast<std::size_t>(rank) % sides.size()];
    };
    return side(from) == side(to) ? Path::open : between;
  });
}

bool Network::rejects(int from, int to) const {
  return path(from, to) == Path::resets || path(to, from) == Path::resets;
}

// Without acknowledgements, little gets through the other way either.
bool Network::loses(int from, int to, std::size_t size) const {
  return path(from, to) == Path::drops || path(to, from) == Path::drops ||
         (path(from, to) == Path::drops_large && size > small_packet);
}

void Network::enqueue(LinkId link, Pipe& pipe, std::size_t size, Action deliver) {
  pipe.queue.push_back({now_ + delay(), size, std::move(deliver)});
  if (pipe.queue.size() == 1)
    events_.emplace(pipe.queue.front().arrival, [this, link, &pipe] { pump(link, pipe); });
}

void Network::pump(LinkId link, Pipe& pipe) {
  while (!pipe.queue.empty() && pipe.queue.front().arrival <= now_) {
    if (rejects(pipe.from, pipe.to)) {
      pipe.queue.clear();
      return reset(pipe.from, link);
    }
    // The first packet that is lost one way only still arrives by the other.
    const bool only_unacknowledged = path(pipe.from, pipe.to) == Path::open && pipe.backoff == 0s;
    if (loses(pipe.from, pipe.to, pipe.queue.front().size)) {
      pipe.backoff = std::max(first_backoff, 2 * pipe.backoff);
      if (only_unacknowledged) act(pipe.to, std::exchange(pipe.queue.front().deliver, [] {}));
      pipe.queue.front().arrival = now_ + pipe.backoff;
      break;
    }
    pipe.backoff = {};
    // The other end has closed it, and answers with a reset.
    const Pipe& back = pipe_from(pipe.to, link);
    if (back.closed && back.queue.empty()) {
      pipe.queue.clear();
      return reset(pipe.from, link);
    }
    act(pipe.to, Action(std::move(pipe.queue.front().deliver)));
    pipe.queue.pop_front();
  }
  if (!pipe.queue.empty())
    events_.emplace(pipe.queue.front().arrival, [this, link, &pipe] { pump(link, pipe); });
}

void Network::reset(int rank, LinkId link) {
  if (std::exchange(pipe_from(rank, link).closed, true)) return;
  at(rank, {},
     [this, rank, link] { (*this)[rank].protocol->membership.link_down(link, false, now_); });
}

void Network::reset_links(int one, int other) {
  for (const LinkId link : (*this)[one].links) {
    if (pipe_from(one, link).to != other) continue;
    for (const int rank : {one, other}) {
      pipe_from(rank, link).lossy = true;
      reset(rank, link);
    }
  }
}

void Network::thaw(int rank) {
  (*this)[rank].state = State::running;
  for (const Action& action : std::exchange((*this)[rank].backlog, {})) act(rank, action);
  for (const Action& dial : std::exchange((*this)[rank].unanswered, {})) dial();
}

void Network::kill(int rank) {
  Node& node = (*this)[rank];
  node.state = State::gone;
  for (const LinkId link : node.links) {
    Pipe& pipe = pipe_from(rank, link);
    if (pipe.closed) continue;
    if (!node.leaving && random_() % 2 == 0) pipe.lossy = true;
    close(rank, link, !pipe.lossy);
    // The second link, on which nothing is sent, ends in good order.
    if (one_machine || loses(rank, pipe.to, 0) || rejects(rank, pipe.to)) continue;
    at(pipe.to, delay(),
       [this, rank, to = pipe.to] { (*this)[to].protocol->membership.note_exit(rank, now_); });
  }
  for (const Action& dial : std::exchange(node.unanswered, {})) dial();
}

void Network::leave(int rank) {
  at(rank, {}, [this, rank] {
    (*this)[rank].leaving = true;
    (*this)[rank].protocol->membership.leave(now_);
  });
}

void Network::drop_frames(int from, int to) {
  for (const LinkId link : (*this)[from].links) {
    if (Pipe& pipe = pipe_from(from, link); pipe.to == to) pipe.lossy = true;
  }
}

Network::Pipe& Network::pipe_from(int rank, LinkId link) {
  return links_[link][links_[link][0].from == rank ? 0 : 1];
}

void Network::close(int from, LinkId link, bool orderly) {
  Pipe& pipe = pipe_from(from, link);
  if (std::exchange(pipe.closed, true)) return;
  // A reset is sent once, and drops all that has not got through.
  if (!orderly && (loses(from, pipe.to, 0) || pipe.backoff != 0s)) {
    for (Packet& packet : pipe.queue) packet.deliver = [] {};
    return;
  }
  enqueue(link, pipe, 0, [this, &pipe, link, orderly] {
    pipe_from(pipe.to, link).closed = true;
    (*this)[pipe.to].protocol->membership.link_down(link, orderly && !pipe.lossy, now_);
  });
}

void Network::dial(int from, int to) {
  const std::uint64_t attempt = (*this)[from].dials[to] = ++attempts_;
  if ((*this)[from].out_of_descriptors) return fail_dial(from, to, attempt, DialError::local);
  events_.emplace(now_ + delay(), [this, from, to, attempt] { connect(from, to, attempt, 1s); });
}

void Network::connect(int from, int to, std::uint64_t attempt, Duration backoff) {
  const auto waiting = (*this)[from].dials.find(to);
  if (waiting == (*this)[from].dials.end() || waiting->second != attempt) return;
  if (rejects(from, to)) return fail_dial(from, to, attempt, DialError::refused);
  if (!loses(from, to, 0)) return accept(from, to, attempt);
  if ((*this)[from].state == State::gone) return;
  events_.emplace(now_ + backoff,
                  [this, from, to, attempt, backoff] { connect(from, to, attempt, 2 * backoff); });
}

void Network::fail_dial(int from, int to, std::uint64_t attempt, DialError error,
                        bool proves_exit) {
  at(from, delay(), [this, from, to, attempt, error, proves_exit] {
    Node& dialer = (*this)[from];
    if (const auto found = dialer.dials.find(to);
        found == dialer.dials.end() || found->second != attempt)
      return;
    dialer.dials.erase(to);
    dialer.protocol->membership.dial_failed(to, error, "refused", now_);
    if (proves_exit) dialer.protocol->membership.note_exit(to, now_);
  });
}

void Network::accept(int from, int to, std::uint64_t attempt) {
  Node& target = (*this)[to];
  if (target.state == State::gone)
    return fail_dial(from, to, attempt, DialError::refused, one_machine);
  const Action again = [this, from, to, attempt] { connect(from, to, attempt, 1s); };
  if (target.state == State::frozen) return target.unanswered.push_back(again);
  const tutti::control::Membership& membership = target.protocol->membership;
  if (target.out_of_descriptors || from >= membership.size())
    return static_cast<void>(events_.emplace(now_ + 20ms, again));
  if (membership.has_lost(from) || membership.evicted()) {
    return fail_dial(from, to, attempt,
                     membership.has_evicted(from) ? DialError::evicted : DialError::refused);
  }
  const LinkId id = links_.size();
  links_.push_back({Pipe{to, from}, Pipe{from, to}});
  (*this)[from].links.push_back(id);
  target.links.push_back(id);
  enqueue(id, links_.back()[0], 0, [this, from, to, id, attempt] {
    Node& dialer = (*this)[from];
    if (const auto found = dialer.dials.find(to);
        found == dialer.dials.end() || found->second != attempt)
      return close(from, id, false);
    dialer.dials.erase(to);
    dialer.protocol->membership.link_up(id, to, true, full_packet, now_);
  });
  act(to, [&] { target.protocol->membership.link_up(id, from, false, full_packet, now_); });
  if ((*this)[from].state == State::gone) close(from, id, false);
}

}  // namespace test
