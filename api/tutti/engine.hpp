#pragma once

#include <memory>
#include <string_view>

#include "tutti/asio.hpp"
#include "tutti/group.hpp"
#include "tutti/metrics.hpp"
#include "tutti/options.hpp"

struct CUevent_st;  // NOLINT(readability-identifier-naming): what cudaEvent_t points to

namespace tutti {

struct OwnThread {
  explicit OwnThread() = default;
};
/// Selects an engine that runs its event loop on a thread of its own, for programs that compute or
/// block on their threads. An exception that escapes a handler on that loop terminates the process,
/// as on an `asio::thread_pool`.
inline constexpr OwnThread own_thread{};

/// Runs the operations of its groups on an Asio executor. It keeps `io_context::run()` from
/// returning only while work is pending. Its member functions are safe to call from any thread.
class Engine {
 public:
  /// Throws `invalid_argument` for bad options.
  explicit Engine(const net::any_io_executor& executor, const EngineOptions& options = {});
  explicit Engine(OwnThread tag, const EngineOptions& options = {});
  Engine(Engine&& other) noexcept;
  Engine& operator=(Engine&& other) noexcept;

  /// If `shutdown` was not called, this logs a warning, fails pending works and leaks the CUDA and
  /// NCCL resources. It never waits for a peer, CUDA or NCCL. Groups and works may outlive it.
  ~Engine();

  /// Performs the rendezvous with the job's other ranks, and yields the group of all ranks. With no
  /// options and no launcher, that group has one rank. Cancelling or dropping the work leaves the
  /// rendezvous at once.
  ///
  /// If the job is already running and has lost this rank, this process is a replacement: it waits
  /// until the next `recover` admits it, and yields the recovered group. If a rank is lost just
  /// after the rendezvous, the others get a group that has failed, on which they can call
  /// `recover`.
  BasicWork<Group> join(const JoinOptions& options = {}, CallSite where = CallSite::current());

  /// Completes when everything now enqueued on `stream` has finished. It fails if an earlier
  /// operation on the stream fails, or has failed with an error that the program has not seen. A
  /// timeout, a cancellation or dropping the work ends only the wait. The engine must have joined
  /// with a GPU, and `stream` must belong to that GPU.
  Work stream_done(Stream stream, Timeout timeout = std::chrono::minutes(10),
                   CallSite where = CallSite::current());
  /// Like `stream_done`, for an event. Do not destroy or re-record the event until the work ends.
  /// The event's stream is unknown, so a failed operation on any stream can fail this work.
  Work event_done(CUevent_st* event, Timeout timeout = std::chrono::minutes(10),
                  CallSite where = CallSite::current());

  /// Shuts down all groups concurrently, as `Group::shutdown` does, and then the engine itself.
  BasicWork<ShutdownReport> shutdown(Timeout timeout);
  /// Aborts all groups, as `Group::abort` does. Pending and later joins fail too.
  void abort(std::string_view reason);

  /// Writes each job's flight recorder to `directory`, by default the one used after a failure.
  Work dump(std::string_view directory = {}, CallSite where = CallSite::current());
  [[nodiscard]] Metrics metrics() const;

  [[nodiscard]] net::any_io_executor get_executor() const;

 private:
  friend struct detail::Access;
  class Parts;
  explicit Engine(std::unique_ptr<Parts> parts) noexcept;

  std::unique_ptr<Parts> parts_;
};

/// Returns the number of GPUs that `join` can use: 0 without a driver or NCCL, or in a build
/// without CUDA. The first call loads the driver, which can take a second. It creates no CUDA
/// context.
int gpu_count();

}  // namespace tutti
