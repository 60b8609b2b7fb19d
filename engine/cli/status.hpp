#pragma once

#include <string>

#include "core/util/time.hpp"

namespace tutti::cli {

struct StatusOptions {
  std::string address;
  core::Duration interval{};
  bool once = false;
  bool dump = false;
};

/// `tutti status`. Returns the exit code.
int show_status(const StatusOptions& plan);

}  // namespace tutti::cli
