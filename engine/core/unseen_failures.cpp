#include "core/unseen_failures.hpp"

#include <algorithm>
#include <set>
#include <utility>

#include "core/group_state.hpp"
#include "core/util/error_data.hpp"

namespace tutti::core {

// Most errors are seen a moment later, so an occasional sweep removes those.
void UnseenFailures::add(const GroupState& group, const Error& error) {
  Receipt& receipt = receipt_of(error);
  if (receipt.seen || std::exchange(receipt.tracked, true)) return;
  if (entries_.size() >= sweep_at_) {
    std::erase_if(entries_, [](const Entry& entry) { return receipt_of(entry.error).seen.load(); });
    sweep_at_ = (2 * entries_.size()) + 16;
  }
  entries_.push_back({group.id, group.control(), error});
}

void UnseenFailures::note_recovery(const GroupState& next, const std::vector<int>& lost) {
  const auto is_lost = [&](int rank) { return std::ranges::count(lost, rank) != 0; };
  for (const Entry& entry : entries_) {
    if (entry.job == next.control() && entry.error.recoverable() &&
        std::ranges::all_of(entry.error.culprits(), is_lost)) {
      mark_seen(entry.error);
    }
  }
}

void UnseenFailures::report(std::optional<std::uint64_t> group, std::vector<Error>& errors) const {
  std::set<const Receipt*> listed;
  for (const Error& error : errors) listed.insert(&receipt_of(error));
  for (const Entry& entry : entries_) {
    const Receipt& receipt = receipt_of(entry.error);
    if (group.value_or(entry.group) == entry.group && !receipt.seen && !listed.contains(&receipt))
      errors.push_back(entry.error);
  }
}

}  // namespace tutti::core
