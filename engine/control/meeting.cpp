#include "control/meeting.hpp"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "core/hash.hpp"
#include "os/local_socket.hpp"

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
  } else {
    dial();
  }
}

core::Fault Meeting::host_store() {
  if (!place_.hosts_store || store_) return {};
  const std::size_t where = std::hash<std::string>()(endpoints_.front().to_string());
  os::Descriptor marker = os::listen_locally(core::mix(where, ::getpid()));
  if (!marker && errno == EADDRINUSE) return {};
  std::vector<os::Endpoint> choices = endpoints_;
  // The address may be a proxy's or a NAT's, which no interface here has.
  choices.push_back({.v6 = endpoints_.front().v6, .port = place_.port});
  int error = 0;
  for (const os::Endpoint& endpoint : choices) {
    if (os::Descriptor socket = os::listen_on(endpoint)) {
      store_.emplace(*reactor_, std::move(socket));
      marker_ = std::move(marker);
      return {};
    }
    error = errno;
    if (error != EADDRNOTAVAIL && error != EAFNOSUPPORT) break;
  }
  return core::Cause{
      Errc::network_error,
      text("rank 0 cannot host ", store_name(), ": ", os::describe_errno(error),
           "; choose a free port for MASTER_PORT or JoinOptions::address, or if `tutti store` "
           "listens there, set ",
           hosted_store_variable, " to it")};
}

void Meeting::dial() {
  if (const core::Fault fault = host_store()) return handlers_.on_failure(*fault);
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
  if (!report_) {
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
  } else if (message->type == Type::standing_by && report_) {
    core::Cause cause = *report_;
    cause.text +=
        "; the job that runs there admits a replacement, for a rank that it has lost and "
        "with a GPU only if it has them, when its ranks call recover";
    handlers_.on_waiting(cause);
  } else if (message->type == Type::complete || message->type == Type::admit) {
    on_met(*message);
  } else {
    connection_.reset();
    handlers_.on_failure(message->cause);
  }
}

void Meeting::on_met(const StoreMessage& message) {
  const std::vector<Card>& cards = message.roster.cards;
  const auto own = std::ranges::find(cards, card_.ticket, &Card::ticket);
  if (own == cards.end()) return retry("its roster lacks this rank");
  const auto on_offer = [this](Frame frame) {
    const auto offer = decode<StoreMessage>(frame);
    if (offer && offer->type == Type::offer) handlers_.on_offer(offer->roster.cards);
  };
  connection_->listen({on_offer, [this](int) {
                         hang_up();
                         handlers_.on_offer({});
                       }});
  handlers_.on_roster(message.roster, static_cast<int>(own - cards.begin()), message.history,
                      std::move(listener_));
}

void Meeting::admit(const Roster& roster, const std::vector<Notice>& history) {
  if (!connection_) return;
  connection_->send(
      encode(StoreMessage{.type = Type::admit, .roster = roster, .history = history}));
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
  report_ = core::Cause{Errc::timed_out,
                        text(core::name_ranks(absent), " of ", card_.size,
                             absent.size() == 1 ? " has" : " have", " not come to ", store_name()),
                        absent};
  handlers_.on_waiting(*report_);
}

void Meeting::leave(const core::Fault& cause) {
  if (cause && store_) store_->close_with(*cause);
  if (!connection_) return;
  connection_->send(encode(StoreMessage{.type = cause ? Type::fail : Type::withdraw,
                                        .cause = cause.value_or(core::Cause{})}));
}

}  // namespace tutti::control
