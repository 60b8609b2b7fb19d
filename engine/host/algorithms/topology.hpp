#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <vector>

namespace tutti::host {

/// Which of a group's ranks are on one machine, and so expect to share memory. It is the same on
/// all ranks.
class Topology {
 public:
  struct Place {
    int machine = 0;
    int local_rank = 0;  ///< Among the group's ranks on that machine.
  };

  /// Takes each rank's machine. They must be numbered from 0, with no gaps.
  explicit Topology(std::span<const int> machine_of) {
    for (int rank = 0; const int machine : machine_of) {
      const auto index = static_cast<std::size_t>(machine);
      machines_.resize(std::max(machines_.size(), index + 1));
      places_.push_back({machine, static_cast<int>(machines_[index].size())});
      machines_[index].push_back(rank++);
    }
    fewest_ranks_ = static_cast<int>(std::ranges::min(machines_, {}, &Ranks::size).size());
  }

  [[nodiscard]] int machines() const noexcept { return static_cast<int>(machines_.size()); }
  [[nodiscard]] Place place_of(int rank) const { return places_[static_cast<std::size_t>(rank)]; }
  /// In order.
  [[nodiscard]] std::span<const int> ranks_on(int machine) const {
    return machines_[static_cast<std::size_t>(machine)];
  }
  [[nodiscard]] int rank_at(Place place) const {
    return ranks_on(place.machine)[static_cast<std::size_t>(place.local_rank)];
  }
  /// How many ranks the machine with the fewest has.
  [[nodiscard]] int fewest_ranks() const noexcept { return fewest_ranks_; }
  /// Whether all machines have the same number of ranks.
  [[nodiscard]] bool is_even() const noexcept {
    return fewest_ranks_ * std::ssize(machines_) == std::ssize(places_);
  }
  /// Whether any machine has more than one rank.
  [[nodiscard]] bool shares_memory() const noexcept { return machines_.size() < places_.size(); }

 private:
  using Ranks = std::vector<int>;

  std::vector<Ranks> machines_;
  std::vector<Place> places_;
  int fewest_ranks_;
};

}  // namespace tutti::host
