#pragma once

#include <string>

namespace tutti::cli {

/// An empty field selects its default.
struct TracePlan {
  std::string directory;
  std::string timeline;
  std::string job;
};

/// `tutti trace`. Returns the exit code.
int show_trace(const TracePlan& plan);

}  // namespace tutti::cli
