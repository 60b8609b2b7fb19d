#pragma once

#include <list>
#include <optional>

#include "control/connection/framed_connection.hpp"
#include "control/connection/task_runner.hpp"

namespace tutti::control {

/// Owns a connection, and lets a task await its frames. A waiting task gets each frame before the
/// next is read, so it may change the connection's encryption in between.
class FrameReader {
 public:
  /// The runner must be the reading task's, and outlive this.
  FrameReader(TaskRunner& runner, ConnectionPtr connection,
              std::size_t frame_limit = FramedConnection::max_frame, bool takes_attachment = false);
  FrameReader(const FrameReader&) = delete;
  FrameReader& operator=(const FrameReader&) = delete;
  ~FrameReader();

  /// The next frame. Returns nothing if the connection has ended or the deadline has passed.
  core::TaskOf<std::optional<Bytes>> next(core::TimePoint deadline = core::never);
  /// Whether `next` would return at once.
  [[nodiscard]] bool is_ready() const noexcept { return !frames_.empty() || end_; }
  /// Set once the connection has ended, to an `errno` as in `FramedConnection::Handlers`.
  [[nodiscard]] std::optional<int> end() const noexcept { return end_; }

  [[nodiscard]] FramedConnection& connection() const noexcept { return *connection_; }
  /// Gives up the connection, which reads nothing until its new owner listens to it.
  ConnectionPtr release();
  /// Makes this object's destruction reset the connection, unless that has been released.
  void reset_on_destruction() noexcept { resets_ = true; }

 private:
  TaskRunner& runner_;
  ConnectionPtr connection_;
  std::list<Bytes> frames_;
  std::optional<int> end_;
  bool resets_ = false;
};

}  // namespace tutti::control
