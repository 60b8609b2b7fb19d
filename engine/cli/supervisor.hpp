#pragma once

#include <list>
#include <memory>
#include <optional>

#include "cli/launcher.hpp"
#include "cli/summary.hpp"
#include "cli/tagged_output.hpp"
#include "control/store.hpp"
#include "loop/loop_thread.hpp"

namespace tutti::cli {

/// Starts the ranks, hosts their store, copies their output, and stops them all once one has
/// failed.
class Supervisor {
 public:
  explicit Supervisor(LaunchPlan plan) : plan_(std::move(plan)) {}

  /// Returns the job's exit code. It kills everything as soon as `lifeline` closes.
  int run(int lifeline);

 private:
  struct Rank {
    int number;
    pid_t pid;  ///< 0 once it has been reaped.
    TaggedOutput out;
    TaggedOutput err;
  };

  /// Returns 0, or the exit code for a program that cannot be run.
  int start_ranks();
  void host_store(os::Descriptor listener);
  /// False if the lifeline has closed.
  bool wait_and_act(const File& signals, int lifeline);
  void on_signal(int number);
  void reap();
  void stop_ranks(int signal);
  void send(int signal) const;

  LaunchPlan plan_;
  std::list<Rank> ranks_;
  std::vector<RankExit> exits_;
  int first_signal_ = 0;
  bool stopping_ = false;
  core::TimePoint stop_at_ = core::never;
  core::TimePoint kill_at_ = core::never;
  std::optional<loop::LoopThread> store_thread_;
  /// Made, used and destroyed on that thread.
  std::shared_ptr<std::optional<control::Store>> store_ =
      std::make_shared<std::optional<control::Store>>();
};

}  // namespace tutti::cli
