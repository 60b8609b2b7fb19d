#include "control/node.hpp"

#include <algorithm>
#include <utility>

namespace tutti::control {

using namespace std::chrono_literals;
using core::Clock;

namespace {
constexpr const char* crossed_dials = "the pair has a data link already";
}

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
    alarm_ = reactor_->make_alarm([this] { tick(); });
    Meeting::Handlers handlers{
        [this](const core::Cause& cause) { tell([&](Events& to) { to.on_waiting(cause); }); },
        [this](const core::Cause& cause) {
          tell([&](Events& to) { to.on_meeting_failed(cause); });
        },
        [this](const Roster& roster, os::Descriptor socket) {
          on_roster(roster, std::move(socket));
        }};
    meeting_ = std::make_shared<Meeting>(reactor_, helpers, place, card, std::move(handlers));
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
  listener_.emplace(*reactor_, std::move(listener),
                    Listener::Handlers{[this](const Hello& hello) { return check(hello); },
                                       [this](const Hello& hello, ConnectionPtr link) {
                                         add_link(hello.purpose, hello.from, std::move(link),
                                                  false);
                                       }});
  tick();
}

std::string Node::check(const Hello& hello) const {
  if (hello.job != roster_.job || hello.to != card_.rank || hello.from < 0 ||
      hello.from >= card_.size || hello.from == card_.rank ||
      (hello.purpose != Purpose::control && hello.purpose != Purpose::data)) {
    return "that address belongs to another job or rank";
  }
  // When both sides dial at once, the lower rank's link wins.
  const bool crossed = data_links_.contains(hello.from) ||
                       (card_.rank < hello.from && dials_.contains({Purpose::data, hello.from}));
  return hello.purpose == Purpose::data && crossed ? crossed_dials : "";
}

void Node::dial(int rank) { start_dial(Purpose::control, rank); }

void Node::open_data_link(int rank) {
  post([this, rank] {
    if (membership_ && !data_links_.contains(rank)) start_dial(Purpose::data, rank);
  });
}

void Node::start_dial(Purpose purpose, int rank) {
  dials_.try_emplace(
      {purpose, rank}, *reactor_, roster_.cards[static_cast<std::size_t>(rank)].endpoint,
      Hello{.purpose = purpose, .job = roster_.job, .from = card_.rank, .to = rank},
      [this, purpose, rank](const DialResult& result) { on_dialed(purpose, rank, result); });
}

void Node::on_dialed(Purpose purpose, int rank, const DialResult& result) {
  ConnectionPtr connection = dials_.extract({purpose, rank}).mapped().take();
  if (result.outcome == DialResult::Outcome::connected) {
    add_link(purpose, rank, std::move(connection), true);
    return;
  }
  const std::string problem =
      core::text("at ", roster_.cards[static_cast<std::size_t>(rank)].endpoint.to_string(), ": ",
                 result.problem);
  if (purpose == Purpose::control && membership_) {
    membership_->dial_failed(rank, problem, Clock::now());
    tick();
  } else if (result.problem != crossed_dials) {
    tell([&](Events& to) { to.on_data_link_failed(rank, problem); });
  }
}

void Node::add_link(Purpose purpose, int rank, ConnectionPtr connection, bool dialed) {
  if (purpose == Purpose::data) {
    data_links_.insert(rank);
    dials_.erase({purpose, rank});
    tell([&](Events& to) { to.on_data_link(rank, connection->release()); });
    return;
  }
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
