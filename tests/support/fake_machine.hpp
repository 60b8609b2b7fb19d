#pragma once

// A model of GPUs and NCCL for ranks that are threads of one process. It keeps the vendors' traps:
// launches block until their peers connect, an aborted kernel ends normally over garbage and takes
// its peers' kernels with it, and a call without a context creates one on device 0.

#include <condition_variable>
#include <deque>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "nccl/driver.hpp"

namespace test {

/// One rank's part of one NCCL launch.
struct FakeLaunch {
  std::vector<tutti::nccl::Step> steps;  ///< Those that have not run yet.
  bool running = false;                  ///< It is at the front of its stream.
};

struct FakeStream {
  int process = 0;
  bool capturing = false;
  /// Each returns whether it has finished.
  std::deque<std::function<bool()>> items;
};

struct FakeEvent {
  std::uint64_t recorded = 0;
  std::uint64_t reached = 0;
};

struct FakeComm {
  std::vector<FakeComm*>* clique = nullptr;
  int rank = 0;
  bool blocking = false;
  bool shares = false;
  FakeComm* sharing_child = nullptr;
  bool stopped = false;
  bool finalized = false;
  bool freed = false;
  int callers = 0;
  std::deque<std::shared_ptr<FakeLaunch>> launches;
  /// What it has ever issued, to tell a connected path from a new one.
  std::vector<std::string> paths;
  /// What a non-blocking call has left to do. Returns whether that is done.
  std::function<bool()> in_progress;
};

/// All members need `mutex`.
class FakeMachine {
 public:
  struct Allocation {
    std::vector<std::byte> bytes;
    int device = 0;
  };

  /// Runs all that can run, and wakes the threads that wait for it.
  void run();
  void wait(std::unique_lock<std::mutex>& lock, const std::function<bool()>& ready);

  std::byte* allocate(std::size_t bytes, int device);
  FakeStream& make_stream(int process) {
    return streams.emplace_back(FakeStream{process, false, {}});
  }
  void enqueue(FakeComm& comm, std::span<const tutti::nccl::Step> steps, FakeStream& stream);
  /// Notes the paths that the steps use, and returns a test for whether the peers have opened them
  /// too.
  static std::function<bool()> open_paths(FakeComm& comm, std::span<const tutti::nccl::Step> steps);

  std::mutex mutex;
  std::list<FakeStream> streams;
  std::list<FakeEvent> events;
  std::list<FakeComm> comms;
  std::map<std::string, std::vector<FakeComm*>> cliques;
  std::map<const std::byte*, Allocation> memory;
  int next_id = 0;
  /// Breaches of the vendors' rules. Every test requires that there are none.
  std::vector<std::string> violations;

 private:
  bool run_collective(FakeComm& comm, std::size_t index);
  bool run_message(FakeComm& comm, std::size_t index);
  bool run_steps(FakeComm& comm);

  std::condition_variable changed_;
};

}  // namespace test
