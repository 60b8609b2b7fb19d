#include "core/unseen_failures.hpp"

#include <set>
#include <utility>

#include "core/error_data.hpp"

namespace tutti::core {

// Most are awaited a moment later, and a sweep now and then takes them out again.
void UnseenFailures::add(std::uint64_t group, const Error& error) {
  Receipt& receipt = receipt_of(error);
  if (receipt.seen || std::exchange(receipt.tracked, true)) return;
  if (entries_.size() >= sweep_at_) {
    std::erase_if(entries_, [](const Entry& entry) { return receipt_of(entry.error).seen.load(); });
    sweep_at_ = (2 * entries_.size()) + 16;
  }
  entries_.push_back({group, error});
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
