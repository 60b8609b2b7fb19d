#pragma once

#include <string>

#include "control/launch/config_value.hpp"

namespace tutti::control {

/// The port of a store that `tutti run` or `tutti store` hosts, so that rank 0 does not.
inline constexpr const char* hosted_store_variable = "TUTTI_STORE_PORT";

/// What the launcher's environment variables say about this process, not yet validated.
struct LauncherEnv {
  std::string name{};  ///< Empty if there is none.
  ConfigValue rank{"RANK"};
  ConfigValue size{"WORLD_SIZE"};
  ConfigValue local_rank{};
  ConfigValue local_size{};
  /// The same on all ranks of one machine, and for no other job there; or empty.
  std::string local_key{};
  ConfigValue hosts{};  ///< Slurm's list of the machines.
  /// The same on all ranks of the job, and for no other job; or empty.
  std::string key{};
  std::string ignored_launchers{};  ///< The other launchers whose variables are set.
  /// Such a launcher's size, if that is above 1 while a bare WORLD_SIZE is 1 and so probably stale.
  ConfigValue rival_size{};

  [[nodiscard]] bool on_one_machine() const {
    return size.number() && local_size.number() == size.number();
  }
};

/// Takes the first launcher whose variables are set. One launcher may run inside another, so those
/// that are usually innermost are tried first.
core::MaybeError find_launcher(const Environment& environment, LauncherEnv& launcher);

}  // namespace tutti::control
