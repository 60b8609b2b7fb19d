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
/// Asks for an engine that runs its own loop, for programs that compute or block on their threads.
/// A handler that throws on that loop ends the process, as on an `asio::thread_pool`.
inline constexpr OwnThread own_thread{};

/// Drives groups on an Asio executor. While no work is pending it does not keep
/// `io_context::run()` alive. Its members are safe from any thread.
class Engine {
 public:
  /// Throws `invalid_argument` for bad options.
  explicit Engine(const net::any_io_executor& executor, const EngineOptions& options = {});
  explicit Engine(OwnThread tag, const EngineOptions& options = {});
  Engine(Engine&& other) noexcept;
  Engine& operator=(Engine&& other) noexcept;

  /// Without a `shutdown` first, it warns, fails what is pending and leaks the vendor's resources.
  /// It never waits for a peer or a vendor. Groups and works may outlive it.
  ~Engine();

  /// Meets the other ranks of a job. With no options and no launcher, gives a world of one.
  /// Cancelling or dropping the work leaves the meeting at once. If the job is running already and
  /// has lost this rank, it waits to be admitted by the next `recover`, and gives that group.
  /// If a rank is lost once all have met, the others get a group that has failed, to `recover`.
  BasicWork<Group> join(const JoinOptions& options = {},
                        detail::Where where = detail::Where::current());

  /// Ends once what `stream` holds now is done. It fails behind an operation on the stream that
  /// fails, or has failed without the program being told. A deadline, a cancellation or dropping it
  /// ends only the wait. Needs a join with a GPU, and a stream of that GPU.
  Work stream_done(Stream stream, Timeout timeout = std::chrono::minutes(10),
                   detail::Where where = detail::Where::current());
  /// The same for an event, which must be neither destroyed nor recorded again until the work ends.
  /// It cannot tell the event's stream, so an operation on any stream can fail it.
  Work event_done(CUevent_st* event, Timeout timeout = std::chrono::minutes(10),
                  detail::Where where = detail::Where::current());

  /// `Group::shutdown` for all groups at once, and then for the engine itself.
  BasicWork<ShutdownReport> shutdown(Timeout timeout);
  /// `Group::abort` for all groups. Joins in progress, and later ones, fail too.
  void abort(std::string_view reason);

  /// Writes the flight recorder of each job to `directory`, or to where a failure would.
  Work dump(std::string_view directory = {}, detail::Where where = detail::Where::current());
  [[nodiscard]] Metrics metrics() const;

  [[nodiscard]] net::any_io_executor get_executor() const;

 private:
  friend struct detail::Access;
  class Parts;
  explicit Engine(std::unique_ptr<Parts> parts) noexcept;

  std::unique_ptr<Parts> parts_;
};

/// The GPUs that `join` can use: 0 without a driver or NCCL, or in a build without CUDA.
/// The first call loads the driver, which can take a second. It creates no context.
int gpu_count();

}  // namespace tutti
