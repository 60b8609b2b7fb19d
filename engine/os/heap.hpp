#pragma once

namespace tutti::os {

/// While one of these exists, glibc gives each large block its own mapping, so that `free` returns
/// it to the system.
///
/// Once a large block has been freed, glibc serves the next ones from its per-thread arenas, and
/// each arena keeps one. Afterwards the thresholds are where that first block would have left them.
/// Nothing changes if the user has set them in the environment.
class LargeBlocksMapped {
 public:
  LargeBlocksMapped();
  LargeBlocksMapped(const LargeBlocksMapped&) = delete;
  LargeBlocksMapped& operator=(const LargeBlocksMapped&) = delete;
  ~LargeBlocksMapped();
};

}  // namespace tutti::os
