#pragma once

#include <doctest/doctest.h>

#include <algorithm>
#include <chrono>
#include <functional>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "tutti/error.hpp"

namespace test {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using tutti::Errc;

/// Tests assert outcomes, not speed: what should be prompt must only beat this.
inline constexpr auto generous = 20s;

inline bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

inline std::vector<int> culprits(const tutti::Error& error) {
  return {error.culprits().begin(), error.culprits().end()};
}

/// Whether `condition` comes true within the generous limit.
inline bool eventually(const std::function<bool()>& condition) {
  for (const auto end = Clock::now() + generous; Clock::now() < end;
       std::this_thread::sleep_for(1ms)) {
    if (condition()) return true;
  }
  return false;
}

/// A complaint, which is empty if `text` has the words.
inline std::string lacking(const std::string& text, const std::string& words) {
  return contains(text, words) ? "" : "no '" + words + "' in: " + text;
}

/// A complaint, unless `error` is a timeout that blames these ranks and has all the parts.
inline std::string unless(const tutti::Error& error, const std::vector<int>& blamed,
                          std::initializer_list<std::string_view> parts) {
  const bool right =
      error.code() == Errc::timed_out && culprits(error) == blamed &&
      std::ranges::all_of(parts, [&](auto part) { return contains(error.what(), part); });
  return right ? "" : error.code().message() + ": " + error.what();
}

/// For a deadline that must not pass before the code under test has got somewhere, which takes
/// longer on a loaded machine. Lengthens it until `attempt` returns no complaint.
inline void with_some_deadline(Clock::duration limit,
                               const std::function<std::string(Clock::duration)>& attempt) {
  std::string wrong = attempt(limit);
  for (limit *= 4; !wrong.empty() && limit < generous; limit *= 4) wrong = attempt(limit);
  CHECK_MESSAGE(wrong.empty(), wrong);
}

}  // namespace test

// Each evaluates its first argument once, so that may be a `co_await`.

#define CHECK_ERROR(expression, expected, words)                                               \
  do {                                                                                         \
    const tutti::Error& checked_error = (expression);                                          \
    CHECK_MESSAGE(                                                                             \
        (checked_error.code() == (expected) && test::contains(checked_error.what(), (words))), \
        checked_error.code().message(), ": ", std::string(checked_error.what()));              \
  } while (false)

#define CHECK_OK(expression)                                          \
  do {                                                                \
    const tutti::Error& checked_error = (expression);                 \
    CHECK_MESSAGE(!checked_error, std::string(checked_error.what())); \
  } while (false)

#define CHECK_HAS(expression, words)                                    \
  do {                                                                  \
    const std::string& checked_text = (expression);                     \
    CHECK_MESSAGE(test::contains(checked_text, (words)), checked_text); \
  } while (false)
