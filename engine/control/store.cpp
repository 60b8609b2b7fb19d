#include "control/store.hpp"

#include <utility>

#include "os/random.hpp"

namespace tutti::control {
namespace {

using namespace std::chrono_literals;
using Type = StoreMessage::Type;

constexpr std::size_t max_request = 8192;
constexpr core::Duration report_delay = 20ms;

}  // namespace

Store::Store(core::Reactor& reactor, os::Descriptor listener, Meetings meetings)
    : meetings_(meetings), report_alarm_(reactor.make_alarm([this] { report(); })) {
  const auto check = [](const Hello& hello, Connection&) {
    return std::string(hello.purpose == Purpose::store ? "" : "this is a store, not a rank");
  };
  const auto on_link = [this](const Hello&, ConnectionPtr link) { admit(std::move(link)); };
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

void Store::admit(ConnectionPtr connection) {
  const std::uint64_t id = next_id_++;
  connection->listen({[this, id](Frame frame) { on_frame(id, frame); },
                      [this, id](int) { on_end(id); }, max_request});
  guests_[id].connection = std::move(connection);
}

void Store::on_frame(std::uint64_t id, Frame frame) {
  const auto message = decode<StoreMessage>(frame);
  const bool entered = guests_.at(id).card.has_value();
  if (message && message->type == Type::enter && message->roster.cards.size() == 1 && !entered) {
    enter(id, message->roster.cards.front());
  } else if (message && message->type == Type::fail && entered) {
    fail(message->cause);
  } else {
    withdraw(id);
  }
}

void Store::on_end(std::uint64_t id) {
  const std::optional<Card> card = guests_.at(id).card;
  withdraw(id);
  if (card) fail({Errc::peer_died, core::text(card->describe(), " died"), {card->rank}});
}

void Store::enter(std::uint64_t id, const Card& card) {
  if (card.rank < 0 || card.rank >= card.size || card.size > max_world_size) {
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
    StoreMessage complete{.type = Type::complete};
    complete.roster.job = os::random_id();
    for (const auto& [rank, each] : cards_) complete.roster.cards.push_back(each);
    // Closed before anyone hears: a quick rank's next join must reach the next store.
    if (meetings_ == Meetings::one) listener_.reset();
    end_meeting(complete);
  } else {
    plan_report();
  }
}

void Store::withdraw(std::uint64_t id) {
  if (const std::optional<Card>& card = guests_.at(id).card) cards_.erase(card->rank);
  guests_.erase(id);
  plan_report();
}

// The guests hang up when they have read it.
void Store::end_meeting(const StoreMessage& message) {
  const Bytes frame = encode(message);
  for (auto& [id, guest] : guests_) {
    if (std::exchange(guest.card, std::nullopt)) guest.connection->send(frame);
  }
  cards_.clear();
}

void Store::fail(const core::Cause& cause) { end_meeting({.type = Type::fail, .cause = cause}); }

void Store::plan_report() {
  if (!std::exchange(report_planned_, true)) report_alarm_->set(core::Clock::now() + report_delay);
}

void Store::report() {
  report_planned_ = false;
  if (cards_.empty()) return;
  StoreMessage waiting{.type = Type::waiting};
  waiting.present.resize((static_cast<std::size_t>(cards_.begin()->second.size) + 7) / 8);
  for (const auto& [rank, card] : cards_) {
    const auto bit = static_cast<std::size_t>(rank);
    waiting.present[bit / 8] |= static_cast<std::uint8_t>(1U << (bit % 8));
  }
  const Bytes frame = encode(waiting);
  for (const auto& [id, guest] : guests_) {
    if (guest.card && guest.connection->flushed()) guest.connection->send(frame);
  }
}

}  // namespace tutti::control
