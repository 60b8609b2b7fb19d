#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "soak/random.hpp"
#include "tutti/error.hpp"

namespace soak {

enum class Fault : std::uint8_t {
  kill,
  freeze,
  exception,
  cancellation,
  mismatch,
  late_rank,
  blocked_loop,
  shutdown,
  recovery,
  kill_in_recovery,
  kill_in_join,
  none,    ///< The group only takes in the replacements that wait.
  finish,  ///< All shut down.
};
inline constexpr std::array fault_names{
    "kill",         "freeze",   "exception", "cancellation",     "mismatch",    "late rank",
    "blocked loop", "shutdown", "recovery",  "kill in recovery", "kill in join"};

/// What one group does from its start to its end. Rank 0 draws it, and all get a copy.
struct Script {
  static Script draw(std::uint64_t seed, int size);

  /// Whether the victim's fault would end a work so.
  [[nodiscard]] bool explains(const tutti::Error& error, int victims_world_rank) const;
  [[nodiscard]] std::string describe() const;

  std::uint64_t seed = 0;  ///< Of its operations.
  Fault fault = Fault::none;
  int victim = 0;
  int second_victim = -1;  ///< Who is killed in the recovery that follows.
  int steps = 0;           ///< Before the fault. A kill or a freeze comes at a time instead.
  bool splits = false;
};

}  // namespace soak
