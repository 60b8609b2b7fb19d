#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace tutti::core {

/// All world ranks are below this, including those of replacements.
inline constexpr int max_ranks = 1 << 20;

/// A set of world ranks, stored as ranges, so that "all but a few" is small in a job of any size.
class RankSet {
 public:
  struct Run {
    std::int32_t first = 0;
    std::int32_t end = 0;
    bool operator==(const Run&) const = default;
  };

  RankSet() = default;
  explicit RankSet(std::span<const int> ranks);

  [[nodiscard]] bool empty() const noexcept { return runs.empty(); }
  [[nodiscard]] int size() const noexcept;
  [[nodiscard]] bool contains(int rank) const noexcept;
  /// In ascending order.
  [[nodiscard]] std::vector<int> ranks() const;
  /// Checks a received set: its runs must be sorted, not touch, and stay below `max_ranks`.
  [[nodiscard]] bool is_valid() const noexcept;

  void insert(int rank);
  void insert(const RankSet& other);
  [[nodiscard]] RankSet without(const RankSet& other) const;
  bool operator==(const RankSet&) const = default;

  std::vector<Run> runs;

 private:
  /// `run` must not start before any existing run.
  void append(Run run);
};

void fields(auto& wire, RankSet::Run& m) { wire(m.first, m.end); }
void fields(auto& wire, RankSet& m) { wire(m.runs); }
inline bool is_valid(const RankSet& set) { return set.is_valid(); }

}  // namespace tutti::core
