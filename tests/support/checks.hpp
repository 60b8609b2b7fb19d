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

/// Checks that `error` is a timeout that blames these ranks and has all the parts.
inline void check_timeout(const tutti::Error& error, const std::vector<int>& blamed,
                          std::initializer_list<std::string_view> parts) {
  INFO(error.code().message(), ": ", std::string(error.what()));
  CHECK(error.code() == Errc::timed_out);
  CHECK(culprits(error) == blamed);
  for (const std::string_view part : parts) CHECK(contains(error.what(), part));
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
