#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "tutti/error.hpp"

namespace tutti::core {

/// The failures of an engine's operations that the program has not been given. Needs the lock.
class UnseenFailures {
 public:
  void add(std::uint64_t group, const Error& error);
  /// Appends those of one group, or of all, that `errors` does not have yet.
  void report(std::optional<std::uint64_t> group, std::vector<Error>& errors) const;

 private:
  struct Entry {
    std::uint64_t group;
    Error error;
  };

  std::vector<Entry> entries_;
  std::size_t sweep_at_ = 0;
};

}  // namespace tutti::core
