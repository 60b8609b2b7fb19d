#pragma once

#include <functional>
#include <string>
#include <utility>

namespace tutti::os {

/// Owns a file descriptor. A forked child closes its copy at once, so that it cannot keep a dead
/// rank's links open.
class UniqueFd {
 public:
  UniqueFd() noexcept = default;
  /// Owns what `open` returns; empty, with `errno` set, if that is negative. No fork can happen
  /// between the call and the taking of ownership.
  static UniqueFd from(const std::function<int()>& open);

  UniqueFd(UniqueFd&& other) noexcept
      : number_(std::exchange(other.number_, -1)), fork_generation_(other.fork_generation_) {}
  UniqueFd& operator=(UniqueFd other) noexcept {
    std::swap(number_, other.number_);
    std::swap(fork_generation_, other.fork_generation_);
    return *this;
  }
  ~UniqueFd();

  explicit operator bool() const noexcept { return number_ >= 0; }
  [[nodiscard]] int get() const noexcept { return number_; }

 private:
  int number_ = -1;
  unsigned fork_generation_ = 0;
};

/// Installs the fork handlers that keep `core::fork_count` up to date.
void watch_forks();

/// Whether an `errno` says that this process or machine has run out of something.
bool is_shortage(int error);
/// The system's message for an `errno`, with the remedy if a limit is exhausted.
std::string describe_errno(int error);

}  // namespace tutti::os
