#pragma once

#include <chrono>
#include <functional>
#include <memory>

#include "tutti/asio.hpp"
#include "tutti/engine.hpp"

namespace tutti::testing {

struct WorldOptions {
  /// A frozen rank is detected after this long.
  Timeout liveness_timeout = std::chrono::seconds(2);
  Timeout op_timeout = std::chrono::seconds(30);
  LogSink log{};
};

/// A job on host memory, for unit tests. All ranks run in this process, each with its own engine
/// and threads. It needs no launcher, ignores launchers' environment variables, opens no port and
/// writes no dump. Passing a rank that is out of range throws `invalid_argument`.
class World {
 public:
  /// Returns once all ranks have joined. `size` must be from 1 to 256.
  explicit World(int size, const WorldOptions& options = {});
  World(const World&) = delete;
  World& operator=(const World&) = delete;
  /// Aborts what is still pending.
  ~World();

  [[nodiscard]] int size() const noexcept;
  /// Returns that rank's handle to the world group. To run a collective from one thread, start it
  /// on every rank and then call `sync()` on each work.
  [[nodiscard]] Group operator[](int rank) const;
  [[nodiscard]] Engine& engine(int rank) const;

  /// Runs `body` on the executor of each rank that is not killed or frozen, and returns when all
  /// bodies have ended. The first exception aborts the other ranks and is rethrown here, unless it
  /// came from a killed or frozen rank. Ranks that are still frozen inside `body` when the others
  /// have finished are killed.
  void run(const std::function<net::awaitable<void>(Group)>& body);

  // The following functions are safe to call from any thread, including from a body.

  /// Simulates SIGKILL: the other ranks get `peer_died`. The rank's own works fail with `aborted`,
  /// and its body is cancelled.
  void kill(int rank);
  /// Simulates SIGSTOP: the rank's threads stop, and the other ranks get `peer_frozen` after the
  /// liveness timeout. A body that freezes its own rank keeps running until its next wait.
  void freeze(int rank);
  /// Simulates SIGCONT: a frozen rank resumes.
  void thaw(int rank);

 private:
  class Ranks;
  std::unique_ptr<Ranks> ranks_;
};

}  // namespace tutti::testing
