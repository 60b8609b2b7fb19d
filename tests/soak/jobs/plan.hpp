#pragma once

#include <array>
#include <bitset>
#include <cstdint>
#include <optional>
#include <string>

#include "core/util/time.hpp"

namespace soak::jobs {

inline constexpr int max_ranks = 32;
using Ranks = std::bitset<max_ranks>;

enum class Fault : std::uint8_t {
  // Of the network, between the victims and `Plan::others`.
  isolation,
  one_way,
  hears_one,
  single_link,
  brief_reset,
  partition,
  // Of a process.
  kill,
  kill_after_join,
  sigterm,
  freeze,
  suspension,  ///< Of all ranks, for longer than an operation may take.
  no_descriptors,
  no_memory,
  // Of the program.
  refused_gather,
  detached_flood,
  none,
};
inline constexpr std::array fault_names{
    "isolation",   "one-way",        "hears-one",      "single-link",
    "brief-reset", "partition",      "kill",           "kill-after-join",
    "sigterm",     "freeze",         "suspension",     "no-descriptors",
    "no-memory",   "refused-gather", "detached-flood", "none"};

/// What a firewall does to a packet.
enum class Action : std::uint8_t { drop, drop_large, reset };

/// One job and its fault, all drawn from a seed. World ranks are used throughout.
struct Plan {
  /// With no `fault`, any but `none`.
  static Plan draw(std::uint64_t seed, std::optional<Fault> fault, tutti::core::Duration liveness);

  [[nodiscard]] bool is_of_network() const { return fault <= Fault::partition; }
  [[nodiscard]] Ranks all() const {
    return Ranks().flip() >> static_cast<std::size_t>(max_ranks - size);
  }
  /// The ranks that may be blamed or lost. All others must finish together.
  [[nodiscard]] Ranks at_fault() const;
  /// From 1.
  [[nodiscard]] int machine_of(int rank) const { return 1 + (rank % machines); }
  [[nodiscard]] std::string describe() const;

  std::uint64_t seed = 0;
  tutti::core::Duration liveness{};
  int size = 0;
  int machines = 1;
  bool by_tcp = false;
  int columns = 0;  ///< Of the grid of groups, if there is one.

  Fault fault = Fault::none;
  int victim = 0;
  Ranks victims{};
  Ranks others{};
  Ranks killed{};
  Action action = Action::drop;
  bool inbound = true;
  bool outbound = true;
  /// These three count from when all ranks have made a step.
  tutti::core::Duration kill_at{};
  std::optional<tutti::core::Duration> heal_at{};
  tutti::core::Duration finish_at{};
};

inline bool has(const Ranks& ranks, int rank) { return ranks.test(static_cast<std::size_t>(rank)); }
inline Ranks only(int rank) { return Ranks().set(static_cast<std::size_t>(rank)); }
std::string list(const Ranks& ranks);

}  // namespace soak::jobs
