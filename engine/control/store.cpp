#include "control/store.hpp"

#include <unistd.h>

#include <algorithm>
#include <utility>

#include "os/machine.hpp"
#include "os/random.hpp"

namespace tutti::control {
namespace {

using core::text;
using Type = StoreMessage::Type;

core::Fault check_loopback(const std::vector<Card>& cards) {
  const auto inner =
      std::ranges::find_if(cards, [](const Card& card) { return card.endpoint.is_loopback(); });
  for (const Card& other : cards) {
    if (inner == cards.end() || other.is_on_machine_of(*inner)) continue;
    return core::Cause{
        Errc::network_error,
        text(inner->describe(), " listens on ", inner->endpoint.host(), ", which ",
             other.describe(),
             " cannot reach from its machine; have all ranks reach the store by an address that "
             "is not loopback, or name another interface in TUTTI_INTERFACE"),
        {inner->rank}};
  }
  return {};
}

Bytes encode_failure(const core::Cause& cause) {
  return encode(StoreMessage{.type = Type::fail, .cause = cause});
}

}  // namespace

Store::Store(core::Reactor& reactor, StoreSocket socket, Secret secret)
    : reactor_(reactor),
      address_(os::local_endpoint(socket.listener)),
      token_(socket.token),
      may_withdraw_(socket.may_withdraw),
      hosts_launch_(socket.hosts_launch),
      secret_(std::move(secret)),
      kiosk_(reactor, {address_, secret_}),
      report_alarm_(reactor.make_alarm([this] { report(); })) {
  listen(std::move(socket.listener));
}

void Store::listen(os::Descriptor socket) {
  const auto check = [](const Hello& hello, Connection&) {
    return std::string(hello.purpose == Purpose::store ? "" : wrong_address);
  };
  const auto on_link = [this](const Hello&, ConnectionPtr link) { welcome(std::move(link)); };
  listener_.emplace(reactor_, std::move(socket), token_, secret_,
                    Listener::Handlers{check, on_link, false, [this] { plan_report(); }});
}

Store::~Store() {  // NOLINT(bugprone-exception-escape): only a failed allocation throws
  listener_.reset();
  const Bytes going = encode(StoreMessage{.type = Type::withdraw});
  for (const auto& [id, guest] : guests_) guest.connection->send(going);
}

void Store::close_with(const core::Cause& cause) {
  if (closed_) return;
  closed_ = cause;
  fail(cause);
}

void Store::close_when_idle(const core::Cause& cause) {
  if (!closed_when_idle_) closed_when_idle_ = cause;
  if (jobs_.empty()) close_with(*closed_when_idle_);
}

void Store::welcome(ConnectionPtr connection) {
  const std::uint64_t id = next_id_++;
  connection->listen({[this, id](Frame frame) { on_frame(id, frame); },
                      [this, id](int) { on_end(id); }, max_request});
  guests_[id].connection = std::move(connection);
}

void Store::on_frame(std::uint64_t id, Frame frame) {
  const StoreMessage message = decode<StoreMessage>(frame).value_or(StoreMessage{Type::withdraw});
  const Guest& guest = guests_.at(id);
  if (message.type == Type::enter && message.roster.cards.size() == 1 && !guest.card &&
      guest.job == 0) {
    enter(id, message.roster.cards.front());
  } else if (message.type == Type::fail && guest.card && !may_replace(*guest.card)) {
    fail(message.cause);
  } else if (message.type == Type::admit && guest.job != 0 && guest.job == message.roster.job) {
    admit(message);
  } else if (message.type == Type::rival && message.roster.cards.size() == 1 && hosts_launch_) {
    answer_rival(id, message.roster.cards.front());
  } else if (message.type == Type::probe && guest.job != 0) {
    refuse_claims(guest);
  } else if (message.type == Type::close) {
    close_with(message.cause);
    withdraw(id);
  } else if (message.type == Type::look_up && guest.connection->flushed()) {
    const auto number = [](const auto& job) { return job.second.number; };
    const auto job =
        guest.job != 0 ? jobs_.find(guest.job) : std::ranges::max_element(jobs_, {}, number);
    StoreMessage reply{.type = Type::complete};
    if (job != jobs_.end()) reply.roster = job->second.roster;
    guest.connection->send(encode(reply));
  } else {
    withdraw(id);
  }
}

void Store::on_end(std::uint64_t id) {
  const std::optional<Card> card = guests_.at(id).card;
  withdraw(id);
  if (!card || may_replace(*card)) return;
  fail({Errc::peer_died, text(card->describe(), " died"), {card->rank}});
}

void Store::enter(std::uint64_t id, const Card& card) {
  if (card.rank >= card.size || card.slot != card.rank) {
    withdraw(id);
    return;
  }
  Guest& guest = guests_.at(id);
  const os::Endpoint door = os::local_endpoint(guest.connection->socket());
  if (address_.is_wildcard() && !door.is_loopback() && !outer_address_) {
    outer_address_ = door;
    for (auto& [other_id, other] : guests_) {
      const int rank = other.card ? other.card->rank : -1;
      if (relocate(other)) cards_.erase(rank);
    }
  }
  if (const core::Fault refusal = closed_ ? closed_ : check_launch(card))
    return guest.connection->send(encode_failure(*refusal));
  guest.card = card;
  if (relocate(guest)) return;
  if (const core::Fault fault = check(card)) return fail(*fault);
  cards_.emplace(card.rank, card);
  if (may_replace(card)) probe_holder(card);
  if (std::cmp_equal(cards_.size(), card.size)) complete();
  plan_report();
}

core::Fault Store::check_launch(const Card& card) const {
  std::uint64_t launch = hosts_launch_.value_or(0);
  if (launch == 0 && !cards_.empty()) launch = cards_.begin()->second.launch;
  if (launch == 0 || card.launch == 0 || card.launch == launch) return {};
  return core::Cause{Errc::mismatch,
                     text(card.describe(), " has come to port ", address_.port,
                          ", where another job meets; give each job its own port"),
                     {card.rank}};
}

// Until the ranks have met, nothing else tells whose they are.
void Store::answer_rival(std::uint64_t id, const Card& card) {
  const std::string host = Card{.host = os::host_name(), .pid = ::getpid()}.describe();
  core::Fault refusal = check_launch(card);
  if (!refusal) {
    refusal = core::Cause{
        Errc::mismatch,
        last_job_ == 0
            ? text("both ", host, " and ", card.describe(), " came to port ", address_.port,
                   "; give each process its own rank, and each job its own port")
            : text(host, " is alive, and hosts the store at port ", address_.port,
                   "; give each job its own port")};
    if (last_job_ == 0) close_with(*refusal);
  }
  guests_.at(id).connection->send(encode_failure(*refusal));
}

void Store::probe_holder(const Card& card) {
  for (auto& [id, guest] : guests_) {
    if (guest.job == 0) continue;
    const Card& holder = jobs_.at(guest.job).roster.cards[static_cast<std::size_t>(guest.rank)];
    if (holder.slot != card.slot) continue;
    guest.probed = core::Clock::now();
    guest.connection->send(encode(StoreMessage{Type::probe}));
  }
}

// One that is slow to answer may have been evicted meanwhile, and then the claim is a
// replacement's.
void Store::refuse_claims(const Guest& holder) {
  if (core::Clock::now() - holder.probed > std::chrono::seconds(1)) return;
  Card held = jobs_.at(holder.job).roster.cards[static_cast<std::size_t>(holder.rank)];
  held.rank = held.slot;
  for (auto& [id, guest] : guests_) {
    if (!guest.card || guest.card->slot != held.slot || !may_replace(*guest.card)) continue;
    cards_.erase(held.slot);
    guest.card.reset();
    guest.connection->send(encode_failure(
        {Errc::mismatch, text(held.describe(), " is alive, in the job at port ", address_.port,
                              "; give each process its own rank, and each job its own port")}));
  }
  plan_report();
}

core::Fault Store::check(const Card& card) const {
  if (const auto first = cards_.begin(); first != cards_.end() && first->second.size != card.size) {
    return core::Cause{Errc::mismatch,
                       text(card.describe(), " expects ", card.size, " ranks and ",
                            first->second.describe(), " expects ", first->second.size,
                            "; give all the same size, and each job its own port"),
                       {card.rank}};
  }
  if (const auto twin = cards_.find(card.rank); twin != cards_.end()) {
    return core::Cause{Errc::mismatch,
                       text("both ", twin->second.describe(), " and ", card.describe(),
                            " came; give each process its own rank, and each job its own port"),
                       {card.rank}};
  }
  if (const std::size_t limit = os::descriptor_limit(); std::cmp_greater(card.size, limit)) {
    return core::Cause{Errc::network_error,
                       text("the store needs a descriptor for each of ", card.size,
                            " ranks, and may have ", limit, "; raise its limit with `ulimit -n`")};
  }
  return {};
}

// A rank advertises the address from which it came, and loopback is no use to the others.
bool Store::relocate(Guest& guest) {
  if (!outer_address_ || !guest.card || !guest.card->endpoint.is_loopback() ||
      !os::local_endpoint(guest.connection->socket()).is_loopback()) {
    return false;
  }
  guest.card.reset();
  guest.connection->send(encode(StoreMessage{.type = Type::relocate, .address = *outer_address_}));
  return true;
}

// Every rank needs all cards, but the store's own work stays linear.
void Store::complete() {
  Roster roster{os::random_id()};
  for (const auto& [rank, card] : cards_) roster.cards.push_back(card);
  if (const core::Fault fault = check_loopback(roster.cards)) return fail(*fault);
  if (std::exchange(may_withdraw_, false)) withdraw_to_one_address();
  const Bytes whole = encode(StoreMessage{.type = Type::complete, .roster = roster});
  last_job_ = roster.job;
  jobs_[roster.job] = {roster, next_id_++};
  for (auto& [id, guest] : guests_) {
    if (!guest.card) continue;
    const int rank = guest.card->rank;
    if (rank < fan_out) {
      guest.connection->send(whole);
    } else {
      const Card& source = roster.cards[static_cast<std::size_t>((rank / fan_out) - 1)];
      guest.connection->send(
          encode(StoreMessage{.type = Type::refer, .roster = {roster.job, {source}}}));
    }
    seat(id, roster.job, rank);
  }
}

// Not to loopback from any other: later joins and replacements dial the address that these did.
void Store::withdraw_to_one_address() {
  const os::Machine machine = os::this_machine();
  std::optional<os::Endpoint> common;
  for (const auto& [id, guest] : guests_) {
    if (!guest.card) continue;
    const os::Endpoint door = os::local_endpoint(guest.connection->socket());
    if (!common) common = door;
    if (outer_address_ && (door != *common || guest.card->machine != machine)) return;
  }
  if (!common) return;
  address_ = *common;
  listener_.reset();
  if (os::Descriptor socket = os::listen_on(address_)) listen(std::move(socket));
  kiosk_.move_to(address_);
}

void Store::admit(const StoreMessage& message) {
  Roster& roster = jobs_.at(message.roster.job).roster;
  const std::size_t known = roster.cards.size();
  if (message.roster.cards.size() <= known) return;
  roster = message.roster;
  const Bytes frame = encode(message);
  for (auto& [id, guest] : guests_) {
    for (std::size_t rank = known; rank < roster.cards.size() && guest.card; ++rank) {
      if (!guest.card->is_same_join(roster.cards[rank])) continue;
      guest.connection->send(frame);
      seat(id, roster.job, static_cast<int>(rank));
    }
  }
  plan_report();
}

void Store::seat(std::uint64_t id, std::uint64_t job, int rank) {
  Guest& guest = guests_.at(id);
  Running& running = jobs_.at(job);
  const int slot = running.roster.cards[static_cast<std::size_t>(rank)].slot;
  cards_.erase(slot);
  running.slots[slot] = guest.rank = rank;
  ++running.guests;
  guest.card.reset();
  guest.job = job;
  guest.connection->listen(
      {[this, id](Frame frame) { on_frame(id, frame); }, [this, id](int) { on_end(id); }});
}

void Store::withdraw(std::uint64_t id) {
  const Guest guest = std::move(guests_.extract(id).mapped());
  if (guest.card) cards_.erase(guest.card->rank);
  plan_report();
  if (guest.job == 0) return;
  Running& running = jobs_.at(guest.job);
  const auto slot =
      running.slots.find(running.roster.cards[static_cast<std::size_t>(guest.rank)].slot);
  if (slot != running.slots.end() && slot->second == guest.rank) running.slots.erase(slot);
  if (--running.guests == 0) jobs_.erase(guest.job);
  if (jobs_.empty() && closed_when_idle_) close_with(*closed_when_idle_);
}

// The guests hang up when they have read it.
void Store::fail(const core::Cause& cause) {
  const Bytes frame = encode_failure(cause);
  for (auto& [id, guest] : guests_) {
    if (std::exchange(guest.card, std::nullopt)) guest.connection->send(frame);
  }
  cards_.clear();
  plan_report();
}

}  // namespace tutti::control
