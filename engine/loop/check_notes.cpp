#include "loop/check_notes.hpp"

#include <algorithm>
#include <utility>

#include "control/sharing.hpp"
#include "loop/job.hpp"

namespace tutti::loop {

using core::CheckNote;
using core::GroupState;

core::CallCheck::Send CheckNotes::sender(const GroupState& group) {
  return [this, &group](int member, const CheckNote& note) { send(group, member, note); };
}

// The ranks of a tree pass notes on, and only a letter wakes a rank to do that.
void CheckNotes::send(const GroupState& group, int member, const CheckNote& note) {
  const int rank = group.world_rank(member);
  const bool is_of_message =
      note.type == CheckNote::Type::send || note.type == CheckNote::Type::recv;
  if (is_of_message || group.size() <= core::CallCheck::most_without_tree) {
    host::NoteRings* const rings = job_.transport()->notes(rank);
    if (rings != nullptr && rings->write(note)) return;
    const auto card = [&](int of) -> auto& {
      return job_.roster().cards[static_cast<std::size_t>(of)];
    };
    if (control::may_share(card(rank), card(job_.place().rank)) && !job_.has_gone(rank))
      job_.transport()->request_link(rank);
  }
  unsent_[rank].push_back(note);
}

void CheckNotes::send_letters() {
  if (unsent_.empty()) return;
  for (auto& [rank, notes] : std::exchange(unsent_, {})) {
    if (job_.has_gone(rank)) continue;
    addressees_.insert(rank);
    job_.send(rank, {.type = Letter::Type::calls, .body = control::encode(notes)});
  }
}

void CheckNotes::take(int rank, const CheckNote& note) {
  GroupState* const group = job_.find_group(note.group);
  const int member = group != nullptr && !group->failure() ? group->find_member(rank) : -1;
  if (member < 0) return;
  if (core::Fault fault = group->call_check().receive(member, note, sender(*group)))
    group->fail(std::move(*fault));
}

void CheckNotes::exchange(GroupState& group) {
  if (group.failure()) return;
  if (core::Fault fault = group.call_check().flush(sender(group))) group.fail(std::move(*fault));
  for (const int rank : sharing_) {
    host::NoteRings* const rings = job_.transport()->notes(rank);
    for (CheckNote note; rings != nullptr && rings->read(note);) take(rank, note);
  }
  send_letters();
}

void CheckNotes::on_letter(int rank, const std::vector<CheckNote>& notes) {
  for (const CheckNote& note : notes) take(rank, note);
  send_letters();
}

void CheckNotes::note_shared_link(int rank) {
  if (std::ranges::count(sharing_, rank) == 0) sharing_.push_back(rank);
}

}  // namespace tutti::loop
