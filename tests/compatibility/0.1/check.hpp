#pragma once

#include <tutti/testing.hpp>
#include <tutti/tutti.hpp>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <filesystem>
#include <source_location>
#include <thread>
#include <utility>
#include <vector>

namespace user {

using namespace std::chrono_literals;
namespace net = tutti::net;
using tutti::Errc;
using tutti::testing::World;
using Ints = std::vector<int>;
using Where = std::source_location;

/// Longer than any machine takes to do what is asked here.
inline constexpr auto ample = 5min;
inline const tutti::testing::WorldOptions patient{.liveness_timeout = ample, .op_timeout = ample};
inline const tutti::EngineOptions patient_engine{.liveness_timeout = ample,
                                                 .trace_directory = "off"};

inline std::atomic<int> failures = 0;

inline void expect(bool holds, Where where = Where::current()) {
  if (holds) return;
  std::fprintf(stderr, "%s:%u: this held in release 0.1\n", where.file_name(), where.line());
  ++failures;
}

template <class Call>
tutti::Error thrown_by(const Call& call) {
  try {
    call();
  } catch (const tutti::Error& error) {
    return error;
  }
  return {};
}

template <class Value>
tutti::Error error_of(const tutti::BasicWork<Value>& work) {
  return thrown_by([&] { static_cast<void>(work.sync()); });
}

template <class Value>
bool fails_with(Errc code, const tutti::BasicWork<Value>& work) {
  return error_of(work).code() == code;
}

inline bool blames(const tutti::Error& error, Errc code, const Ints& culprits) {
  return error.code() == code && std::ranges::equal(error.culprits(), culprits);
}

/// Gives each rank a plain thread, on which it may block.
inline void on_threads(const World& world, void (*body)(const tutti::Group&)) {
  std::vector<std::jthread> threads(static_cast<std::size_t>(world.size()));
  for (int rank = 0; std::jthread& thread : threads) thread = std::jthread(body, world[rank++]);
}

void check_values();
void check_options();
void check_operations();
void check_awaiting();
void check_failures();
void check_gpu_calls();
void check_engines(const std::filesystem::path& folder);

}  // namespace user
