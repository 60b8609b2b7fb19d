#include "control/node.hpp"

#include <algorithm>
#include <utility>

#include "os/local_socket.hpp"
#include "os/random.hpp"

namespace tutti::control {

using namespace std::chrono_literals;
using core::Clock;

Node::Node(std::shared_ptr<core::Reactor> reactor, std::weak_ptr<Events> events)
    : reactor_(std::move(reactor)), events_(std::move(events)) {}

template <class Function>
void Node::post(Function function) {
  reactor_->post([self = shared_from_this(), function = std::move(function)] { function(); });
}

template <class Function>
void Node::tell(const Function& function) {
  if (const auto events = events_.lock()) function(*events);
}

void Node::meet(std::shared_ptr<os::Helpers> helpers, const Placement& place, const Card& card) {
  post([this, helpers = std::move(helpers), place, card] {
    self_ = shared_from_this();
    card_ = card;
    if (card.transport != HostTransport::tcp) {
      const std::uint64_t name = os::random_id();
      local_socket_ = os::listen_locally(name);
      if (local_socket_) card_.local_name = name;
    }
    alarm_ = reactor_->make_alarm([this] { tick(); });
    Meeting::Handlers handlers{
        [this](const core::Cause& cause) { tell([&](Events& to) { to.on_waiting(cause); }); },
        [this](const core::Cause& cause) {
          tell([&](Events& to) { to.on_meeting_failed(cause); });
        },
        [this](const Roster& roster, os::Descriptor socket) {
          on_roster(roster, std::move(socket));
        }};
    meeting_ = std::make_shared<Meeting>(reactor_, helpers, place, card_, std::move(handlers));
    meeting_->start();
  });
}

void Node::on_roster(const Roster& roster, os::Descriptor listener) {
  roster_ = roster;
  tell([&](Events& to) { to.on_roster(roster_); });

  // Heartbeats are frequent enough for the least patient rank.
  const core::Duration strictest(
      std::ranges::min(roster_.cards, {}, &Card::liveness_ns).liveness_ns);
  membership_.emplace(
      static_cast<Port&>(*this),
      Membership::Settings{card_.rank, card_.size, core::Duration(card_.liveness_ns),
                           std::clamp<core::Duration>(strictest / 5, 1ms, 1s)},
      Clock::now());
  data_links_.emplace(
      *reactor_, roster_, card_.rank, std::move(local_socket_),
      DataLinks::Handlers{[this](int rank, DataLink link) {
                            tell([&](Events& to) { to.on_data_link(rank, std::move(link)); });
                          },
                          [this](int rank, const std::string& problem) {
                            tell([&](Events& to) { to.on_data_link_failed(rank, problem); });
                          }});
  const auto on_link = [this](const Hello& hello, ConnectionPtr link) {
    if (hello.purpose == Purpose::control) return add_link(hello.from, std::move(link), false);
    if (data_links_) data_links_->add(hello.from, {link->release()});
  };
  listener_.emplace(*reactor_, std::move(listener),
                    Listener::Handlers{
                        [this](const Hello& hello, Connection&) { return check(hello); }, on_link});
  tick();
}

std::string Node::check(const Hello& hello) const {
  if (hello.purpose == Purpose::data && data_links_) return data_links_->check(hello);
  return hello.purpose == Purpose::control && is_within(roster_, hello, card_.rank) ? ""
                                                                                    : wrong_address;
}

void Node::open_data_link(int rank) {
  post([this, rank] {
    if (data_links_) data_links_->open(rank);
  });
}

void Node::dial(int rank) {
  dials_.try_emplace(
      rank, *reactor_, os::connect_to(roster_.cards[static_cast<std::size_t>(rank)].endpoint),
      Hello{.purpose = Purpose::control, .job = roster_.job, .from = card_.rank, .to = rank},
      [this, rank](const DialResult& result) { on_dialed(rank, result); });
}

void Node::on_dialed(int rank, const DialResult& result) {
  ConnectionPtr connection = dials_.extract(rank).mapped().take();
  if (result.outcome == DialResult::Outcome::connected) {
    add_link(rank, std::move(connection), true);
  } else if (membership_) {
    const os::Endpoint& endpoint = roster_.cards[static_cast<std::size_t>(rank)].endpoint;
    membership_->dial_failed(rank, core::text("at ", endpoint.to_string(), ": ", result.problem),
                             Clock::now());
    tick();
  }
}

void Node::add_link(int rank, ConnectionPtr connection, bool dialed) {
  const Membership::LinkId id = next_link_++;
  const auto on_frame = [this, id](Frame frame) {
    if (membership_) membership_->receive(id, frame, Clock::now());
    tick();
  };
  const auto on_end = [this, id](int) {
    close(id);
    if (membership_) membership_->link_down(id, Clock::now());
    tick();
  };
  connection->listen({on_frame, on_end, Connection::max_frame, &reading_});
  {
    const std::scoped_lock lock(links_mutex_);
    links_[id] = std::move(connection);
  }
  if (membership_) membership_->link_up(id, rank, dialed, Clock::now());
  tick();
}

void Node::send(Membership::LinkId link, Frame frame) { links_.at(link)->send(frame); }

void Node::close(Membership::LinkId link) {
  const std::scoped_lock lock(links_mutex_);
  links_.erase(link);
}

void Node::deliver(const Notice& notice) {
  tell([&](Events& to) { to.on_notice(notice); });
}

void Node::publish(const Notice& notice) {
  post([this, notice] {
    if (membership_) membership_->publish(notice, Clock::now());
  });
}

void Node::tick() {
  if (!membership_) return;
  const core::TimePoint now = Clock::now();
  alarm_->set(std::min(membership_->tick(now), closing_by_));
  const bool heard = membership_->goodbye_heard();
  if (membership_->connected() && !std::exchange(connected_, true)) {
    tell([](Events& to) { to.on_connected(); });
  }
  if (closing_by_ != core::never && (now >= closing_by_ || heard)) {
    post([this] { stop(); });  // Later, since a listener or a link may be calling.
  }
}

void Node::close(core::Duration patience, const core::Fault& cause) {
  post([this, patience, cause] {
    if (membership_) {
      membership_->leave(Clock::now());
      closing_by_ = std::min(closing_by_, Clock::now() + patience);
      if (patience > 0s) return tick();
    } else if (meeting_) {
      meeting_->leave(cause);
    }
    stop();
  });
}

void Node::stop() {
  meeting_.reset();
  listener_.reset();
  local_socket_ = {};
  data_links_.reset();
  membership_.reset();
  alarm_.reset();
  dials_.clear();
  {
    const std::scoped_lock lock(links_mutex_);
    links_.clear();
  }
  if (std::exchange(self_, nullptr)) tell([](Events& to) { to.on_closed(); });
}

bool Node::up_to_date() const {
  const std::scoped_lock lock(links_mutex_);
  // In this order: bytes that have left a socket are counted by then.
  return std::ranges::none_of(
             links_, [](const auto& link) { return os::has_input(link.second->socket()); }) &&
         reading_ == 0;
}

}  // namespace tutti::control
