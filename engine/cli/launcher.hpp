#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/util/time.hpp"

namespace tutti::cli {

struct LaunchOptions {
  int ranks = 1;  ///< The number of ranks on each machine.
  int machines = 1;
  int machine = 0;
  std::string rendezvous{};  ///< Empty for loopback, at `port`.
  core::Duration grace{};
  std::uint16_t port = 0;
  bool keep_going = false;
  int respawns = 0;
  bool tags = true;  ///< Lines of output start with their rank.
  std::vector<std::string> command;
};

/// Runs the ranks and returns the job's exit code. The process must have no other thread.
///
/// It forks a supervisor, which owns the ranks. Each of the two kills all descendants if the other
/// dies, so none is left even after a SIGKILL.
int launch(const LaunchOptions& plan);

}  // namespace tutti::cli
