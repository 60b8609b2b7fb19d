#pragma once

#include <unistd.h>

#include <ctime>
#include <filesystem>
#include <fstream>
#include <string>

#include "report.hpp"

namespace bench {

/// The processor time that this process has used since it was made.
class ProcessorMeter {
 public:
  void tell(Report& report, const std::string& what) const {
    const double used = static_cast<double>(std::clock() - process_) / CLOCKS_PER_SEC;
    const double passed = microseconds(Clock::now() - wall_) / 1e6;
    const double engine = engine_seconds();
    report.add({what + ": the process", 100 * used / passed, "% of a core"});
    // Some kernels keep no such statistics.
    if (engine > 0)
      report.add(
          {what + ": the engine's threads", 100 * (engine - engine_) / passed, "% of a core"});
  }

 private:
  /// Of the loop, the control thread and the launch thread. The helpers are asleep, and NCCL's own
  /// threads bear their name.
  static double engine_seconds() {
    double total = 0;
    for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
      std::string name;
      double nanoseconds = 0;
      std::ifstream(task.path() / "comm") >> name;
      std::ifstream(task.path() / "schedstat") >> nanoseconds;
      const bool loop = task.path().filename() == std::to_string(::getpid());
      if (loop || name == "tutti-control" || name == "tutti-launch") total += nanoseconds / 1e9;
    }
    return total;
  }

  double engine_ = engine_seconds();
  std::clock_t process_ = std::clock();
  Clock::time_point wall_ = Clock::now();
};

}  // namespace bench
