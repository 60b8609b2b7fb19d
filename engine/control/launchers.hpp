#pragma once

#include <string>

#include "control/setting.hpp"

namespace tutti::control {

/// The port of a store that `tutti run` or `tutti store` hosts, so that rank 0 does not.
inline constexpr const char* hosted_store_variable = "TUTTI_STORE_PORT";

/// What the program that started this process says of it, not yet checked.
struct Launcher {
  std::string name{};  ///< Empty if there is none.
  Setting rank{"RANK"};
  Setting size{"WORLD_SIZE"};
  Setting local_rank{};
  Setting local_size{};
  /// The same on all ranks of one machine, and for no other job there; or empty.
  std::string local_key{};
  Setting hosts{};  ///< Slurm's list of the machines.
  /// The same on all of those, and for no other job; or empty.
  std::string key{};
  std::string outranked{};  ///< The other launchers whose variables are set.
  /// The size above 1 of such a launcher, beside a bare WORLD_SIZE of 1, which is likely left over.
  Setting rival_size{};

  [[nodiscard]] bool on_one_machine() const {
    return size.number() && local_size.number() == size.number();
  }
};

/// Takes the first whose variables are set. One launcher may run inside another, so the order is
/// from the one that is usually innermost.
core::Fault find_launcher(const Environment& environment, Launcher& launcher);

}  // namespace tutti::control
