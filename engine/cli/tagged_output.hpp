#pragma once

#include <string>
#include <string_view>

#include "cli/output_writer.hpp"
#include "cli/process.hpp"
#include "core/util/time.hpp"

namespace tutti::cli {

/// Copies one of a rank's output streams to one of the launcher's, with a tag on each line. An
/// unfinished line is held back. It is shown after a short delay if the target is a terminal, or if
/// it has a carriage return, as a progress bar does.
class TaggedOutput {
 public:
  TaggedOutput(File source, OutputWriter& target, std::string tag)
      : source_(std::move(source)), target_(target), tag_(std::move(tag)) {}

  /// -1 once the stream has ended, or while the target is full.
  [[nodiscard]] int descriptor() const { return target_.is_full() ? -1 : source_.get(); }
  /// Copies some of what the stream holds, and returns how much.
  std::size_t pump();
  /// When `show_unfinished` should be called.
  [[nodiscard]] core::TimePoint due() const noexcept { return due_; }
  void show_unfinished();
  /// The rank has exited: copies all that it has written, and ends its line.
  void finish();
  /// Gives the rank's terminal, if it has one, the size of the target.
  void resize() const { copy_window_size(target_.target(), source_.get()); }

  /// The last line that is not blank.
  [[nodiscard]] const std::string& last_line() const noexcept { return last_line_; }

 private:
  void emit(std::size_t bytes);

  File source_;
  OutputWriter& target_;
  std::string tag_;
  std::string held_;
  core::TimePoint due_ = core::never;
  bool in_line_ = false;     ///< Part of the current line has been copied.
  bool has_return_ = false;  ///< The current line has a carriage return.
  std::string last_line_;
};

}  // namespace tutti::cli
