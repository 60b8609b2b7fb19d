#include "control/meeting.hpp"

#include <algorithm>
#include <cerrno>
#include <utility>

#include "control/addresses.hpp"

namespace tutti::control {

using core::text;
using Type = StoreMessage::Type;

Meeting::Meeting(std::shared_ptr<core::Reactor> reactor, std::shared_ptr<os::Helpers> helpers,
                 Placement place, Card card, Handlers handlers)
    : reactor_(std::move(reactor)),
      place_(std::move(place)),
      card_(std::move(card)),
      handlers_(std::move(handlers)),
      approach_(std::make_shared<Approach>(
          reactor_, std::move(helpers), place_,
          Approach::Handlers{[this](const std::string& problem) { on_problem(problem); },
                             [this](const core::Cause& cause) { fail(cause); },
                             [this](ConnectionPtr link) { enter(std::move(link)); },
                             [this] {
                               leave({});
                               connection_.reset();
                               report_ = {};
                             }})),
      source_alarm_(reactor_->make_alarm([this] { ask_store_for_roster(); })) {}

void Meeting::start() {
  handlers_.on_waiting({Errc::timed_out, text(place_.venue.describe(), " has not answered")});
  approach_->start();
}

// Who was absent says more than that the store has gone since.
void Meeting::on_problem(const std::string& problem) {
  if (report_) return;
  handlers_.on_waiting(
      {Errc::timed_out,
       text("rank 0 has not come: ", place_.venue.describe(), " cannot be reached (", problem, ")"),
       {0}});
}

void Meeting::retry(const std::string& problem) {
  connection_.reset();
  on_problem(problem);
  approach_->retry();
}

void Meeting::fail(const core::Cause& cause) {
  connection_.reset();
  approach_->stop();
  handlers_.on_failure(cause);
}

// The address that reaches the store is the one that the other ranks can reach too.
core::Fault Meeting::open_listener() {
  os::Endpoint address = os::local_endpoint(connection_->socket()).with_port(0);
  if (address.family == os::Endpoint::Family::local && !place_.opens_no_port) {
    address = os::usable_loopback();
  }
  if (place_.interface) {
    core::Fault fault = choose_interface(place_.interface, os::list_interfaces(), address);
    if (fault) return fault;
  }
  listener_ = os::listen_on(address);
  if (listener_) return {};
  return core::Cause{os::is_shortage(errno) ? Errc::resource_exhausted : Errc::network_error,
                     text("cannot listen on ", address.host(), ": ", os::describe_errno(errno))};
}

void Meeting::enter(ConnectionPtr connection) {
  connection_ = std::move(connection);
  if (approach_->hosting_fault()) return announce_as_rival();
  if (const core::Fault fault = open_listener()) return fail(*fault);
  card_.endpoint = os::local_endpoint(listener_);
  connection_->listen({[this](Frame frame) { on_frame(frame); }, [this](int) { on_store_lost(); }});
  connection_->send(encode(StoreMessage{.type = Type::enter, .roster = {.cards = {card_}}}));
}

// The other ranks of this one's job may be at that store, taking it for their own.
void Meeting::announce_as_rival() {
  const auto on_answer = [this](Frame frame) {
    const auto answer = decode<StoreMessage>(frame);
    core::Cause cause = approach_->hosting_fault().value_or(core::Cause{});
    if (answer && answer->type == Type::fail) cause = answer->cause;
    fail(cause);
  };
  connection_->listen({on_answer, [on_answer](int) { on_answer({}); }});
  connection_->send(encode(StoreMessage{.type = Type::rival, .roster = {.cards = {card_}}}));
}

void Meeting::on_frame(Frame frame) {
  const StoreMessage message = decode<StoreMessage>(frame).value_or(StoreMessage{Type::withdraw});
  if (message.type == Type::offer && met_) return handlers_.on_offer(message.roster.cards);
  if (message.type == Type::probe && met_) return connection_->send(frame);
  if (met_) return;
  switch (message.type) {
    case Type::waiting: return report_absent(message);
    case Type::refer: return fetch_roster(message);
    case Type::complete:
    case Type::admit: return on_met(message);
    case Type::offer: early_offer_ = message.roster.cards; return;
    case Type::fail: return fail(message.cause);
    case Type::relocate: connection_.reset(); return approach_->go_to(message.address);
    default: return referred_ ? on_store_lost() : retry("it has closed");
  }
}

void Meeting::on_store_lost() {
  connection_.reset();
  if (met_) return handlers_.on_offer({});
  if (source_dial_) return;
  // That may have been an earlier attempt's store. If it was not, torchrun stops this rank.
  if (place_.venue.kind == Venue::Kind::torch_store && !referred_) return retry("it has closed");
  fail({Errc::peer_died,
        text("rank 0 or the launcher died: ", place_.venue.describe(), " closed without a word"),
        {0}});
}

void Meeting::report_absent(const StoreMessage& message) {
  const std::vector<int> absent = message.absent.ranks();
  const int unlisted = message.absent_count - message.absent.size();
  report_ = core::Cause{
      Errc::timed_out,
      text(core::name_ranks(absent), unlisted > 0 ? text(" and ", unlisted, " others") : "", " of ",
           card_.size, message.absent_count == 1 ? " has" : " have", " not come to ",
           place_.venue.describe(), message.cause.text),
      absent};
  handlers_.on_waiting(*report_);
}

// That rank answers once it has the roster itself. Should it have died, the store does.
void Meeting::fetch_roster(const StoreMessage& referral) {
  if (referral.roster.cards.empty() || std::exchange(referred_, true)) return;
  approach_->stop();
  const Card& source = referral.roster.cards.front();
  const auto on_roster = [this](Frame frame) {
    const auto message = decode<StoreMessage>(frame);
    message && message->type == Type::complete ? on_met(*message) : ask_store_for_roster();
  };
  const auto on_dialed = [this, on_roster](const DialResult& result) {
    if (result.outcome != DialResult::Outcome::connected || !source_dial_) {
      return ask_store_for_roster();
    }
    source_ = source_dial_->take();
    source_->listen({on_roster, [this](int) { ask_store_for_roster(); }});
  };
  const Hello hello{.purpose = Purpose::roster,
                    .job = referral.roster.job,
                    .from = card_.rank,
                    .to = source.rank};
  source_dial_.emplace(*reactor_, source.endpoint, hello, secret(), on_dialed);
  source_alarm_->set(core::Clock::now() + std::chrono::seconds(3));
}

void Meeting::ask_store_for_roster() {
  if (!source_dial_) return;
  source_dial_.reset();
  source_.reset();
  connection_ ? connection_->send(encode(StoreMessage{Type::look_up})) : on_store_lost();
}

void Meeting::on_met(const StoreMessage& message) {
  source_dial_.reset();
  source_.reset();
  source_alarm_->cancel();
  const std::vector<Card>& cards = message.roster.cards;
  const auto own = std::ranges::find(cards, card_.ticket, &Card::ticket);
  if (own == cards.end()) {
    referred_ = false;
    return retry("its roster lacks this rank");
  }
  met_ = true;
  approach_->stop();
  handlers_.on_roster(message.roster, static_cast<int>(own - cards.begin()), message.history,
                      std::move(listener_));
  if (!early_offer_.empty()) handlers_.on_offer(early_offer_);
}

void Meeting::admit(const Roster& roster, const std::vector<Notice>& history) {
  if (!connection_) return;
  connection_->send(
      encode(StoreMessage{.type = Type::admit, .roster = roster, .history = history}));
}

void Meeting::leave(const core::Fault& cause) {
  if (cause) approach_->close_store(*cause);
  if (!connection_) return;
  connection_->send(encode(StoreMessage{.type = cause ? Type::fail : Type::withdraw,
                                        .cause = cause.value_or(core::Cause{})}));
}

}  // namespace tutti::control
