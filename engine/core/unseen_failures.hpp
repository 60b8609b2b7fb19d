#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "tutti/error.hpp"

namespace tutti::core {

class GroupState;
class GroupControl;

/// The failures of an engine's operations that the program has not seen, for a shutdown to report.
/// Needs the lock.
class UnseenFailures {
 public:
  void add(const GroupState& group, const Error& error);
  /// A recovery has made the group `next`, without the world ranks `lost`. Marks as seen the
  /// recoverable errors, in any group of that job, that blame only those ranks or no rank.
  void note_recovery(const GroupState& next, const std::vector<int>& lost);
  /// Appends the unseen errors of `group`, or of all groups, that are not in `errors` yet.
  void report(std::optional<std::uint64_t> group, std::vector<Error>& errors) const;

 private:
  struct Entry {
    std::uint64_t group;
    const GroupControl* job;  ///< Only compared, never dereferenced.
    Error error;
  };

  std::vector<Entry> entries_;
  std::size_t sweep_at_ = 0;
};

}  // namespace tutti::core
