#pragma once

#include <string>
#include <string_view>

#include "cli/process.hpp"

namespace tutti::cli {

/// Copies a rank's pipe to one of the launcher's streams, whole lines at a time, each with a tag.
class TaggedOutput {
 public:
  TaggedOutput(File source, int target, std::string tag)
      : source_(std::move(source)), target_(target), tag_(std::move(tag)) {}

  /// -1 once the pipe has ended.
  [[nodiscard]] int descriptor() const noexcept { return source_.get(); }
  /// Copies what the pipe holds now. False if nobody reads the target any more.
  bool pump();
  /// Copies an unfinished line too.
  bool finish();

  /// The last line that is not blank.
  [[nodiscard]] const std::string& last_line() const noexcept { return last_line_; }

 private:
  bool emit(std::string_view lines);

  File source_;
  int target_;
  std::string tag_;
  std::string partial_;
  std::string last_line_;
};

}  // namespace tutti::cli
