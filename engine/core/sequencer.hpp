#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "core/ops/call.hpp"

namespace tutti::core {

/// One counter for host memory and one for device memory, indexed by Memory.
using Counts = std::array<std::uint64_t, 2>;

/// How many messages a rank has exchanged with one peer.
struct PeerCounters {
  int peer = 0;
  Counts sent{};
  Counts received{};
};

/// What a rank has issued on a group in all. It sends these to the others when it leaves.
struct FinalCounters {
  Counts collectives{};
  std::vector<PeerCounters> traffic;  ///< Only the peers that it exchanged messages with.
};

/// Numbers a group's calls. From the FinalCounters of ranks that have left, it knows which calls
/// can never finish.
class Sequencer {
 public:
  Sequencer(int rank, int size)
      : rank_(rank), traffic_(static_cast<std::size_t>(size)), delivered_(traffic_.size()) {}

  /// Gives `call` its number.
  void enter(Call& call, Memory memory);
  /// Returns the number of a new collective, in place of `enter`.
  std::uint64_t number_collective(Memory memory) noexcept {
    return ++collectives_[static_cast<std::size_t>(memory)];
  }
  /// Takes back the number of the latest message, which was refused. A collective keeps its own.
  void retract(const Call& call, Memory memory);
  /// Takes back the number of the latest call of any kind, which turned out to be in a graph
  /// capture.
  void unnumber(Call& call, Memory memory);

  /// Records a collective's success. Messages are counted by `note_delivery` instead.
  void note_success(const Call& call, Memory memory) noexcept {
    std::uint64_t& last = completed_[static_cast<std::size_t>(memory)];
    if (is_collective(call.kind)) last = std::max(last, call.number);
  }
  /// The latest collective has succeeded.
  void note_plain_success(Memory memory) noexcept {
    completed_[static_cast<std::size_t>(memory)] = collectives_[static_cast<std::size_t>(memory)];
  }
  void note_delivery(int sender, Memory memory) noexcept {
    ++delivered_[static_cast<std::size_t>(sender)][static_cast<std::size_t>(memory)];
  }
  /// The number of the last collective that was called, and of the last that has succeeded.
  [[nodiscard]] const Counts& issued() const noexcept { return collectives_; }
  [[nodiscard]] const Counts& completed() const noexcept { return completed_; }
  /// By sender: the receives that have succeeded.
  [[nodiscard]] const std::vector<Counts>& delivered() const noexcept { return delivered_; }

  [[nodiscard]] const PeerCounters& traffic_with(int peer) const {
    return traffic_[static_cast<std::size_t>(peer)];
  }

  [[nodiscard]] FinalCounters final_counters() const;
  void note_departure(int rank, const FinalCounters& counters);

  [[nodiscard]] bool has_left(int rank) const { return departed_.contains(rank); }
  [[nodiscard]] std::size_t departures() const noexcept { return departed_.size(); }
  /// The rank that has left last. There must be one.
  [[nodiscard]] int latest_departure() const noexcept { return latest_departure_; }
  /// How many host messages a rank that has left sent here in all.
  [[nodiscard]] std::uint64_t host_messages_from(int rank) const;
  /// A rank that left without doing its part of `call`. Host messages are not checked: they match
  /// by tag and not by number, so the host backend checks them itself.
  [[nodiscard]] std::optional<int> missing_rank(const Call& call, Memory memory) const;

 private:
  struct DepartedRank {
    Counts collectives{};
    PeerCounters with_us;
  };

  std::uint64_t* counter(const Call& call, Memory memory);

  int rank_;
  Counts collectives_{};
  Counts completed_{};
  std::vector<PeerCounters> traffic_;
  std::vector<Counts> delivered_;
  std::uint64_t from_any_peer_ = 0;
  std::map<int, DepartedRank> departed_;
  int latest_departure_ = 0;
};

}  // namespace tutti::core
