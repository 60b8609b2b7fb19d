#include "control/store.hpp"

#include <algorithm>
#include <utility>

#include "os/random.hpp"

namespace tutti::control {
namespace {

using namespace std::chrono_literals;
using Type = StoreMessage::Type;

constexpr std::size_t max_request = 8192;
constexpr core::Duration report_delay = 20ms;

}  // namespace

Store::Store(core::Reactor& reactor, os::Descriptor listener)
    : report_alarm_(reactor.make_alarm([this] { report(); })) {
  const auto check = [](const Hello& hello, Connection&) {
    return std::string(hello.purpose == Purpose::store ? "" : "this is a store, not a rank");
  };
  const auto on_link = [this](const Hello&, ConnectionPtr link) { welcome(std::move(link)); };
  listener_.emplace(reactor, std::move(listener), Listener::Handlers{check, on_link});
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
  } else if (message.type == Type::look_up) {
    const auto latest =
        std::ranges::max_element(jobs_, {}, [](const auto& job) { return job.second.number; });
    StoreMessage reply{.type = Type::complete};
    if (latest != jobs_.end()) reply.roster = latest->second.roster;
    guest.connection->send(encode(reply));
  } else {
    withdraw(id);
  }
}

void Store::on_end(std::uint64_t id) {
  const std::optional<Card> card = guests_.at(id).card;
  withdraw(id);
  if (!card || may_replace(*card)) return;
  fail({Errc::peer_died, core::text(card->describe(), " died"), {card->rank}});
}

void Store::enter(std::uint64_t id, const Card& card) {
  if (card.rank < 0 || card.rank >= card.size || card.size > max_world_size ||
      card.slot != card.rank) {
    withdraw(id);
    return;
  }
  guests_.at(id).card = card;
  if (closed_) {
    fail(*closed_);
  } else if (const auto first = cards_.begin();
             first != cards_.end() && first->second.size != card.size) {
    fail({Errc::mismatch,
          core::text(card.describe(), " expects ", card.size, " ranks and ",
                     first->second.describe(), " expects ", first->second.size,
                     "; give all the same size, and each job its own port"),
          {card.rank}});
  } else if (const auto [place, added] = cards_.emplace(card.rank, card); !added) {
    fail({Errc::mismatch,
          core::text("both ", place->second.describe(), " and ", card.describe(),
                     " came; give each process its own rank, and each job its own port"),
          {card.rank}});
  } else if (std::cmp_equal(cards_.size(), card.size)) {
    complete();
  }
  plan_report();
}

void Store::complete() {
  Roster roster{os::random_id()};
  for (const auto& [rank, card] : cards_) roster.cards.push_back(card);
  const Bytes frame = encode(StoreMessage{.type = Type::complete, .roster = roster});
  last_job_ = roster.job;
  jobs_[roster.job] = {roster, next_id_++};
  for (auto& [id, guest] : guests_) {
    if (!guest.card) continue;
    guest.connection->send(frame);
    seat(id, roster.job, guest.card->rank);
  }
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
  const Bytes frame = encode(StoreMessage{.type = Type::fail, .cause = cause});
  for (auto& [id, guest] : guests_) {
    if (std::exchange(guest.card, std::nullopt)) guest.connection->send(frame);
  }
  cards_.clear();
  plan_report();
}

bool Store::is_member(const Running& running, const Card& card) {
  const auto slot = running.slots.find(card.slot);
  if (slot == running.slots.end()) return false;
  const Card& holder = running.roster.cards[static_cast<std::size_t>(slot->second)];
  return holder.pid == card.pid && holder.kernel == card.kernel && holder.network == card.network;
}

bool Store::may_replace(const Card& card) const {
  return !jobs_.empty() &&
         std::ranges::none_of(jobs_, [&](const auto& job) { return is_member(job.second, card); });
}

void Store::plan_report() {
  if (!std::exchange(report_planned_, true)) report_alarm_->set(core::Clock::now() + report_delay);
}

void Store::make_offer(std::uint64_t job, Running& running) {
  StoreMessage offer{.type = Type::offer};
  for (const auto& [slot, card] : cards_) {
    if (!is_member(running, card)) offer.roster.cards.push_back(card);
  }
  if (offer.roster.cards.empty() && running.offer.empty()) return;
  const Bytes frame = encode(offer);
  if (std::exchange(running.offer, frame) == frame) return;
  for (const auto& [id, guest] : guests_) {
    if (guest.job == job) guest.connection->send(frame);
  }
}

void Store::report() {
  report_planned_ = false;
  for (auto& [job, running] : jobs_) make_offer(job, running);
  if (cards_.empty()) return;
  StoreMessage waiting{.type = Type::waiting};
  waiting.present.resize((static_cast<std::size_t>(cards_.begin()->second.size) + 7) / 8);
  for (const auto& [rank, card] : cards_) {
    const auto bit = static_cast<std::size_t>(rank);
    waiting.present[bit / 8] |= static_cast<std::uint8_t>(1U << (bit % 8));
  }
  const Bytes frame = encode(waiting);
  const Bytes as_replacement = encode(StoreMessage{.type = Type::standing_by});
  for (const auto& [id, guest] : guests_) {
    if (!guest.card || !guest.connection->flushed()) continue;
    guest.connection->send(frame);
    if (may_replace(*guest.card)) guest.connection->send(as_replacement);
  }
}

}  // namespace tutti::control
