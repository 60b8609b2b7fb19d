#pragma once

// A model of GPUs and NCCL for ranks that are threads of one process. It keeps the vendors' traps:
// launches block until their peers connect, an aborted kernel ends normally over garbage and takes
// its peers' kernels with it, a call without a context creates one on device 0, sums are rounded at
// each rank, an average of integers wraps, `min` and `max` pass over a NaN, a communicator
// cannot end before its graphs, and an aborted kernel on a window writes to its peers' windows.

#include <condition_variable>
#include <deque>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "nccl/driver/driver.hpp"

namespace test {

/// Of a floating-point type.
bool is_nan(tutti::DataType type, const std::byte* element);

/// One rank's part of one NCCL launch.
struct FakeLaunch {
  std::vector<tutti::nccl::NcclOp> steps;  ///< Those that have not run yet.
  bool running = false;                    ///< It is at the front of its stream.
};

struct FakeStream;

/// Its capture, its executables and its launches each hold a reference.
struct FakeGraph {
  explicit FakeGraph(std::uint64_t id) : id(id) {}
  FakeGraph(const FakeGraph&) = delete;
  FakeGraph& operator=(const FakeGraph&) = delete;
  ~FakeGraph() {
    for (const auto& function : on_death) function();
  }

  std::uint64_t id;
  std::vector<std::function<void(FakeStream&)>> nodes;  ///< Each puts itself on a stream.
  std::vector<std::function<void()>> on_death;
};

struct FakeStream {
  /// Each returns whether it has finished.
  using Item = std::function<bool()>;

  /// To the stream, or to the graph that it is capturing.
  void add(Item item) {
    if (!capture) return items.push_back(std::move(item));
    capture->nodes.emplace_back([item = std::move(item)](FakeStream& stream) { stream.add(item); });
  }

  int process = 0;
  std::shared_ptr<FakeGraph> capture{};
  std::deque<Item> items{};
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
  bool has_multicast_group = true;
  bool orders_launches = false;
  FakeComm* sharing_child = nullptr;
  bool stopped = false;
  bool finalized = false;
  bool freed = false;
  int callers = 0;
  int graphs = 0;  ///< Captured launches that are alive.
  std::set<const std::byte*> registered;
  /// By their order of registration: each window's memory, while the peers' kernels can reach it.
  std::vector<std::span<std::byte>> windows;
  /// For each of those, the numbers of the windows that were registered at that time.
  std::vector<std::vector<std::size_t>> address_spaces;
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
  FakeStream& make_stream(int process) { return streams.emplace_back(FakeStream{process}); }
  static void enqueue(FakeComm& comm, std::span<const tutti::nccl::NcclOp> steps,
                      FakeStream& stream);
  void begin_capture(FakeStream& stream) {
    stream.capture = std::make_shared<FakeGraph>(static_cast<std::uint64_t>(++next_id));
  }
  tutti::nccl::Executable end_capture(FakeStream& stream);
  void launch(tutti::nccl::Executable executable, FakeStream& stream);
  /// Notes the paths that the steps use, and returns a test for whether the peers have opened them
  /// too.
  static std::function<bool()> open_paths(FakeComm& comm,
                                          std::span<const tutti::nccl::NcclOp> steps);

  std::mutex mutex;
  std::list<FakeStream> streams;
  std::list<FakeEvent> events;
  std::list<FakeComm> comms;
  std::map<std::string, std::vector<FakeComm*>> cliques;
  std::map<const std::byte*, Allocation> memory;
  std::map<tutti::nccl::Executable, std::shared_ptr<FakeGraph>> executables;
  /// Takes the memory at `start` out of reach of the peers' kernels.
  void forget_window(const std::byte* start);
  int next_id = 0;
  /// Breaches of the vendors' rules. Every test requires that there are none.
  std::vector<std::string> violations;

 private:
  [[nodiscard]] bool is_registered(const FakeComm& comm, const std::byte* address) const;
  bool run_collective(FakeComm& comm, std::size_t index);
  bool run_message(FakeComm& comm, std::size_t index);
  bool run_steps(FakeComm& comm);

  std::condition_variable changed_;
};

}  // namespace test
