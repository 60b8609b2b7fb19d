#pragma once

#include <memory>

#include "host/algorithms/two_levels.hpp"
#include "host/reduce/premultiplier.hpp"

namespace tutti::host {

/// The rounds of a group's calls, one call at a time: through its Region if it is on one machine,
/// in two levels if it has a region on each of several, and otherwise over links.
///
/// A round that publishes a step of the region has no messages, and ends once that step is
/// complete.
class CollectiveProgram {
 public:
  explicit CollectiveProgram(RoundBuilder& rounds) : rounds_(rounds) {}

  /// Either all ranks of the group call this or none does. Both arguments must outlive its calls.
  void use_region(Region& region, const Topology& topology);
  /// Null unless all ranks are in one region. A caller may begin a call there itself, and `next`
  /// can take over at any step.
  [[nodiscard]] RegionCollective* local() const noexcept {
    return two_levels_ ? nullptr : local_.get();
  }

  /// Selects the algorithm for `rounds.call`.
  void begin();
  /// Builds the next round. Returns false if the call is complete.
  bool next() {
    rounds_.clear();
    if (premultiplier_.active()) [[unlikely]]
      return next_premultiplied();
    return next_round();
  }
  void clear() {
    schedule_ = {};
    links_.clear();
    premultiplier_.clear();
  }

 private:
  bool next_round() {
    if (two_levels_) return schedule_.resume();
    in_region_ = in_region_ && local_->next();
    return in_region_ || (over_links_ && links_.next(rounds_));
  }
  bool next_premultiplied();

  RoundBuilder& rounds_;
  Premultiplier premultiplier_;
  bool summed_ = false;  ///< A premultiplied call has only its rounding left.
  // Without two levels: what is left of the call. The region comes first.
  bool in_region_ = false;
  bool over_links_ = false;
  LinkProgram links_;
  Region* region_ = nullptr;
  std::unique_ptr<RegionCollective> local_;
  std::unique_ptr<TwoLevels> two_levels_;
  Schedule schedule_;  ///< Of `two_levels_`.
};

}  // namespace tutti::host
