#pragma once

#include <memory>
#include <string_view>

#include "os/thread.hpp"

namespace tutti::cli {

/// Writes one of the launcher's streams on a thread of its own, so that a reader that stalls holds
/// up nothing else. It keeps the sources' lines apart.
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
  /// Its sources should wait.
  [[nodiscard]] bool is_full() const;
  [[nodiscard]] bool is_flushed() const;
  /// The `errno` of the write that has failed, or 0. All later output is dropped.
  [[nodiscard]] int error() const;
  /// Readable once one of those three may have changed, until `acknowledge`.
  [[nodiscard]] int progress() const noexcept;
  void acknowledge() const;

 private:
  struct Queue;

  void enqueue(std::string_view bytes);

  int target_;
  bool is_terminal_;
  const void* unfinished_ = nullptr;  ///< The source whose line has no end yet.
  bool at_start_ = true;              ///< Of a line, as a terminal shows it.
  bool has_thread_ = false;
  std::shared_ptr<Queue> queue_;
  os::Thread thread_;
};

}  // namespace tutti::cli
