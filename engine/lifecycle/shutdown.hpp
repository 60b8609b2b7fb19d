#pragma once

#include <string>
#include <vector>

#include "core/group_state.hpp"

namespace tutti::lifecycle {

/// What a ShutdownReport is made from.
struct ShutdownResult {
  std::vector<Error> cut_off;
  std::string obstacle;
};

/// Shuts down `work.group`, or if that is null the whole engine, within `work.timeout`, and ends
/// the work with its ShutdownResult. Needs the runtime's lock.
void start_shutdown(core::Lock& lock, core::WorkState& work);

}  // namespace tutti::lifecycle
