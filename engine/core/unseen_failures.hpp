#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "tutti/error.hpp"

namespace tutti::core {

class GroupState;
class GroupControl;

/// The failures of an engine's operations that the program has not been given. Needs the lock.
class UnseenFailures {
 public:
  void add(const GroupState& group, const Error& error);
  /// A recovery has made `next`, without the world ranks `lost`. So the program knows why works
  /// have failed, in any group of that job, through those ranks or through a broken link.
  void note_recovery(const GroupState& next, const std::vector<int>& lost);
  /// Appends those of one group, or of all, that `errors` does not have yet.
  void report(std::optional<std::uint64_t> group, std::vector<Error>& errors) const;

 private:
  struct Entry {
    std::uint64_t group;
    const GroupControl* job;  ///< Only compared.
    Error error;
  };

  std::vector<Entry> entries_;
  std::size_t sweep_at_ = 0;
};

}  // namespace tutti::core
