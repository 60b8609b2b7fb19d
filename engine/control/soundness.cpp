// What a message from another process must keep to, so that its numbers can be used unchecked.

#include <algorithm>

#include "control/alert.hpp"
#include "control/motion.hpp"

namespace tutti::control {
namespace {

bool is_rank(std::int64_t rank) { return rank >= 0 && rank < core::max_ranks; }

bool count_up_from(const std::vector<Card>& cards, int rank) {
  return std::ranges::all_of(cards, [&](const Card& card) { return card.rank == rank++; });
}

}  // namespace

bool is_sound(const Card& card) {
  return is_rank(card.rank) && card.slot >= 0 && card.slot < max_world_size && card.size >= 1 &&
         card.size <= max_world_size && card.transport <= HostTransport::tcp &&
         card.liveness_ns >= 0;
}

bool is_sound(const StoreMessage& message) {
  using enum StoreMessage::Type;
  const std::vector<Card>& cards = message.roster.cards;
  if (message.type > probe || message.absent_count < 0) return false;
  if (message.type != complete && message.type != admit) return true;
  const auto is_in_job = [&](const Notice& notice) { return notice.rank < std::ssize(cards); };
  return count_up_from(cards, 0) && (cards.empty() || cards.front().size <= std::ssize(cards)) &&
         std::ranges::all_of(message.history, is_in_job);
}

bool is_sound(const Motion& motion) {
  return motion.question <= Question::succession && motion.window_ns >= 0;
}

bool is_sound(const Decision& decision) {
  return decision.newcomers.empty() ||
         count_up_from(decision.newcomers, decision.newcomers.front().rank);
}

bool is_sound(const Alert& alert) {
  return is_rank(alert.rank) && alert.level <= Alert::Level::long_overdue;
}

bool is_sound(const Notice& notice) {
  using enum Notice::Type;
  if (notice.kind != FrameKind::notice || notice.type > link_failed || notice.fate > Fate::exited ||
      !is_rank(notice.rank)) {
    return false;
  }
  if (notice.type == recovering) return decode<Motion>(notice.body).has_value();
  return notice.type != decided || decision_in(notice).has_value();
}

}  // namespace tutti::control
