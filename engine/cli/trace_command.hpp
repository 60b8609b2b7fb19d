#pragma once

#include <string>

namespace tutti::cli {

/// An empty field selects its default.
struct TraceOptions {
  std::string directory;
  std::string timeline;
  std::string job;
};

/// `tutti trace`. Returns the exit code.
int show_trace(const TraceOptions& plan);

}  // namespace tutti::cli
