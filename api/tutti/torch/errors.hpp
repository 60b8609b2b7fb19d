#pragma once

#include <c10/util/Exception.h>

#include <chrono>
#include <span>

#include "tutti/basic_work.hpp"
#include "tutti/call_site.hpp"

namespace tutti::pytorch {

/// A tutti::Error as the exception that torch's callers catch.
class BackendError : public c10::DistBackendError {
 public:
  explicit BackendError(tutti::Error error);
  [[nodiscard]] const tutti::Error& error() const noexcept { return error_; }

 private:
  tutti::Error error_;
};

[[noreturn]] void refuse(std::string message);

/// For an error of a job that was made for a part of the world, whose ranks are `world_ranks`.
Error with_world_ranks(const Error& error, std::span<const int> world_ranks);

/// What a language binding sets, before its first call.
struct Hooks {
  CallSite (*call_site)() = [] { return CallSite("libtorch", 0); };
  /// Called now and then during a wait. It may throw to end the wait.
  void (*check_signals)() = [] {};
  /// Called before a wait throws its work's error.
  void (*before_error)() = [] {};
};
Hooks& hooks() noexcept;

/// Like `sync_for`, but it calls `check_signals`, and throws a BackendError.
template <class Value>
bool block_on(const BasicWork<Value>& work, std::span<const int> world_ranks = {},
              Timeout::Duration limit = Timeout::Duration::max()) {
  constexpr Timeout::Duration slice = std::chrono::milliseconds(50);
  try {
    for (; !work.sync_for(std::min(slice, limit)); limit -= slice) {
      if (limit <= slice) return false;
      hooks().check_signals();
    }
    return true;
  } catch (const Error& error) {
    hooks().before_error();
    throw BackendError(with_world_ranks(error, world_ranks));
  }
}

template <class Value>
Value result_of(const BasicWork<Value>& work, std::span<const int> world_ranks = {}) {
  block_on(work, world_ranks);
  return work.sync();
}

}  // namespace tutti::pytorch
