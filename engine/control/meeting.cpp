#include "control/meeting.hpp"

#include <algorithm>
#include <cerrno>
#include <utility>

namespace tutti::control {

using core::text;
using Type = StoreMessage::Type;

Meeting::Meeting(std::shared_ptr<core::Reactor> reactor, std::shared_ptr<os::Helpers> helpers,
                 Placement place, Card card, Handlers handlers)
    : reactor_(std::move(reactor)),
      helpers_(std::move(helpers)),
      place_(std::move(place)),
      card_(std::move(card)),
      handlers_(std::move(handlers)),
      jitter_(static_cast<unsigned>(card_.rank) + 1),
      retry_alarm_(reactor_->make_alarm([this] { endpoints_.empty() ? resolve() : dial(); })) {}

std::string Meeting::store_name() const {
  const bool v6 = place_.host.find(':') != std::string::npos;
  return text("the store at ", v6 ? "[" : "", place_.host, v6 ? "]:" : ":", place_.port);
}

void Meeting::start() {
  handlers_.on_waiting({Errc::timed_out, text(store_name(), " has not answered")});
  resolve();
}

void Meeting::resolve() {
  os::Resolution numeric = os::resolve(place_.host, place_.port, os::Lookup::numeric);
  if (!numeric.endpoints.empty()) {
    on_resolved(std::move(numeric));
    return;
  }
  helpers_->run("getaddrinfo", [weak = weak_from_this(), reactor = reactor_, place = place_] {
    reactor->post([weak, found = os::resolve(place.host, place.port, os::Lookup::by_name)] {
      if (const auto self = weak.lock()) self->on_resolved(found);
    });
  });
}

void Meeting::on_resolved(os::Resolution resolution) {
  endpoints_ = std::move(resolution.endpoints);
  if (endpoints_.empty()) {
    retry(resolution.problem);  // A cluster's DNS may learn the name later.
  } else if (const core::Fault fault = place_.hosts_store ? host_store() : core::Fault()) {
    handlers_.on_failure(*fault);
  } else {
    dial();
  }
}

core::Fault Meeting::host_store() {
  std::vector<os::Endpoint> choices = endpoints_;
  // The address may be a proxy's or a NAT's, which no interface here has.
  choices.push_back({.v6 = endpoints_.front().v6, .port = place_.port});
  int error = 0;
  for (const os::Endpoint& endpoint : choices) {
    if (os::Descriptor socket = os::listen_on(endpoint)) {
      store_.emplace(*reactor_, std::move(socket), Store::Meetings::one);
      return {};
    }
    error = errno;
    if (error != EADDRNOTAVAIL && error != EAFNOSUPPORT) break;
  }
  return core::Cause{Errc::network_error,
                     text("rank 0 cannot host ", store_name(), ": ", os::describe_errno(error),
                          "; choose a free port for MASTER_PORT or JoinOptions::address")};
}

void Meeting::dial() {
  dial_.emplace(*reactor_, os::connect_to(endpoints_[attempts_ % endpoints_.size()]), Hello{},
                [this](const DialResult& result) { on_dialed(result); });
}

void Meeting::on_dialed(const DialResult& result) {
  connection_ = dial_ ? dial_->take() : nullptr;
  dial_.reset();
  if (result.outcome == DialResult::Outcome::unreachable) {
    retry(result.problem);
    return;
  }
  if (result.outcome == DialResult::Outcome::refused) {
    handlers_.on_failure({Errc::mismatch, text(store_name(), " refuses: ", result.problem)});
    return;
  }
  // The address that reaches the store is the one that the other ranks can reach too.
  const os::Endpoint local = os::local_endpoint(connection_->socket()).with_port(0);
  listener_ = os::listen_on(local);
  if (!listener_) {
    handlers_.on_failure({Errc::network_error, text("cannot listen on ", local.to_string(), ": ",
                                                    os::describe_errno(errno))});
    return;
  }
  card_.endpoint = os::local_endpoint(listener_);
  connection_->listen({[this](Frame frame) { on_frame(frame); }, [this](int) { on_store_lost(); }});
  connection_->send(encode(StoreMessage{.type = Type::enter, .roster = {.cards = {card_}}}));
}

void Meeting::retry(const std::string& problem) {
  using std::chrono::milliseconds;
  connection_.reset();
  // Who was absent says more than that the store has gone since.
  if (!has_report_) {
    handlers_.on_waiting(
        {Errc::timed_out,
         text("rank 0 has not come: ", store_name(), " cannot be reached (", problem, ")"),
         {0}});
  }
  const auto longest = static_cast<unsigned>(std::min<std::size_t>(++attempts_ * 4, 250));
  retry_alarm_->set(core::Clock::now() + milliseconds(1 + (jitter_() % longest)));
}

void Meeting::on_frame(Frame frame) {
  const auto message = decode<StoreMessage>(frame);
  if (!message || message->type == Type::withdraw || message->type == Type::enter) {
    retry("it has closed");
  } else if (message->type == Type::waiting) {
    report_absent(message->present);
  } else if (message->type == Type::complete &&
             std::cmp_equal(message->roster.cards.size(), card_.size)) {
    connection_.reset();
    handlers_.on_roster(message->roster, std::move(listener_));
  } else {
    connection_.reset();
    handlers_.on_failure(message->cause);
  }
}

void Meeting::on_store_lost() {
  handlers_.on_failure(
      {Errc::peer_died,
       text("rank 0 or the launcher died: ", store_name(), " closed without a word"),
       {0}});
}

void Meeting::report_absent(const std::vector<std::uint8_t>& present) {
  std::vector<int> absent;
  for (std::size_t rank = 0; std::cmp_less(rank, card_.size) && rank / 8 < present.size(); ++rank) {
    if ((present[rank / 8] & (1U << (rank % 8))) == 0) absent.push_back(static_cast<int>(rank));
  }
  has_report_ = true;
  handlers_.on_waiting({Errc::timed_out,
                        text(core::name_ranks(absent), " of ", card_.size,
                             absent.size() == 1 ? " has" : " have", " not come to ", store_name()),
                        absent});
}

void Meeting::leave(const core::Fault& cause) {
  if (cause && store_) store_->close_with(*cause);
  if (!connection_) return;
  connection_->send(encode(StoreMessage{.type = cause ? Type::fail : Type::withdraw,
                                        .cause = cause.value_or(core::Cause{})}));
}

}  // namespace tutti::control
