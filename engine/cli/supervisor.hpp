#pragma once

#include <list>
#include <optional>

#include "cli/launcher.hpp"
#include "cli/store_host.hpp"
#include "cli/summary.hpp"
#include "cli/tagged_output.hpp"

namespace tutti::cli {

/// Starts one machine's ranks and copies their output. On the first machine it also hosts the
/// store. Once a rank has failed it stops the others, unless `keep_going` is set.
class Supervisor {
 public:
  explicit Supervisor(LaunchOptions plan);

  /// Returns the job's exit code. It kills everything as soon as `lifeline` closes.
  int run(int lifeline);

 private:
  struct Rank {
    int number;
    pid_t pid;  ///< 0 once it has been reaped.
    TaggedOutput out;
    TaggedOutput err;
    bool frozen = false;
  };

  /// Returns 0, or the exit code for a program that cannot be run.
  int start_ranks();
  int start_rank(int rank);
  [[nodiscard]] int first_rank() const { return plan_.machine * plan_.ranks; }
  /// False if the lifeline has closed.
  bool wait_and_act(const File& signals, int lifeline);
  void check_writers();
  void flush_output(const File& signals, int lifeline);
  void say(const std::string& message);
  void on_signal(int number);
  void reap();
  void on_exit(const RankExit& exit);
  void close_rendezvous(const core::ErrorInfo& cause);
  void stop_ranks(int signal);
  void send(int signal) const;

  LaunchOptions plan_;
  /// The writers of standard output and standard error; only one if both are the same file.
  std::list<OutputWriter> writers_;
  bool has_lost_output_ = false;
  bool suspended_ = false;
  std::list<Rank> ranks_;
  std::vector<RankExit> exits_;
  int first_signal_ = 0;
  bool stopping_ = false;
  core::TimePoint stop_at_ = core::never;
  core::TimePoint kill_at_ = core::never;
  control::StoreLocator locator_;
  control::Secret secret_;
  bool has_made_secret_ = false;
  bool has_told_store_ = false;
  bool sharing_ = false;
  std::optional<StoreHost> store_;
};

}  // namespace tutti::cli
