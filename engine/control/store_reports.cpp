// What the store tells its guests unasked: who is absent, and who waits to be admitted.

#include <algorithm>
#include <utility>

#include "control/store.hpp"

namespace tutti::control {

using namespace std::chrono_literals;
using Type = StoreMessage::Type;

bool Store::is_member(const Running& running, const Card& card) {
  const auto slot = running.slots.find(card.slot);
  if (slot == running.slots.end()) return false;
  const Card& holder = running.roster.cards[static_cast<std::size_t>(slot->second)];
  return holder.pid == card.pid && holder.is_on_machine_of(card);
}

bool Store::may_replace(const Card& card) const {
  return !jobs_.empty() &&
         std::ranges::none_of(jobs_, [&](const auto& job) { return is_member(job.second, card); });
}

// A report costs a frame for each guest, so the more there are, the rarer it is.
void Store::plan_report() {
  if (std::exchange(report_planned_, true)) return;
  report_alarm_->set(core::Clock::now() + 20ms + (200us * guests_.size()));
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
  constexpr std::size_t most_runs = 16;
  const int size = cards_.begin()->second.size;
  StoreMessage waiting{.type = Type::waiting,
                       .absent_count = size - static_cast<int>(cards_.size())};
  int next = 0;
  const auto note_present = [&](int rank) {
    std::vector<core::RankSet::Run>& runs = waiting.absent.runs;
    if (rank > next && runs.size() < most_runs) runs.push_back({next, rank});
    next = rank + 1;
  };
  for (const auto& [rank, card] : cards_) note_present(rank);
  note_present(size);
  if (const int error = listener_ ? listener_->shortage() : 0) {
    waiting.cause.text = "; it cannot accept them: " + os::describe_errno(error);
  }
  // Such a process cannot prove the secret, so it must not be able to fail the meeting.
  if (const auto version = listener_ ? listener_->other_version() : std::nullopt) {
    waiting.cause.text +=
        "; it has refused a process that " + versions_differ(*version, "the store");
  }
  if (listener_ && listener_->has_refused_a_secret())
    waiting.cause.text += core::text("; it has refused a process, since ", secrets_differ);
  const Bytes frame = encode(waiting);
  waiting.cause.text +=
      "; the job that runs there admits a replacement, for a rank that it has lost and with a GPU "
      "only if it has them, when its ranks call recover";
  const Bytes to_replacement = encode(waiting);
  for (const auto& [id, guest] : guests_) {
    if (!guest.card || !guest.connection->flushed()) continue;
    guest.connection->send(may_replace(*guest.card) ? to_replacement : frame);
  }
}

}  // namespace tutti::control
