#pragma once

#include <memory>
#include <string_view>

#include "os/thread.hpp"

namespace tutti::cli {

/// Writes one of the launcher's output streams on its own thread, so that a stalled reader blocks
/// nothing else. It never mixes two sources on one line.
class OutputWriter {
 public:
  explicit OutputWriter(int target);
  OutputWriter(const OutputWriter&) = delete;
  OutputWriter& operator=(const OutputWriter&) = delete;
  /// Drops what has not been written.
  ~OutputWriter();

  /// Puts `tag` at the start of each line, and after each carriage return within one. If another
  /// source has left its line unfinished, that is ended first.
  void write(const void* source, std::string_view tag, std::string_view text);
  /// Ends the source's line, if it is unfinished.
  void end_line(const void* source);

  [[nodiscard]] int target() const noexcept { return target_; }
  [[nodiscard]] bool is_terminal() const noexcept { return is_terminal_; }
  /// True if so much is queued that the sources should wait.
  [[nodiscard]] bool is_full() const;
  [[nodiscard]] bool is_flushed() const;
  /// The `errno` of the write that has failed, or 0. All later output is dropped.
  [[nodiscard]] int error() const;
  /// A descriptor that becomes readable when `is_full`, `is_flushed` or `error` may have changed,
  /// and stays so until `acknowledge`.
  [[nodiscard]] int progress() const noexcept;
  void acknowledge() const;

 private:
  struct Queue;

  void enqueue(std::string_view bytes);

  int target_;
  bool is_terminal_;
  const void* unfinished_ = nullptr;  ///< The source whose line has no end yet.
  bool at_start_ = true;              ///< The cursor is at the start of a line.
  bool has_thread_ = false;
  std::shared_ptr<Queue> queue_;
  os::Thread thread_;
};

}  // namespace tutti::cli
