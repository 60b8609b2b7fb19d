#pragma once

// Tests that every rank runs alike. Started directly, the ranks are threads, on the host backend
// and on the fake seam. Under `tutti run`, this process is one rank, on what TUTTI_TEST_BACKEND
// names: host, host-tcp, host-mixed, nccl, nccl-queued or nccl-nonblocking.

#include <tutti/tutti.hpp>

#include <initializer_list>

#include "support/checks.hpp"
#include "support/fakes.hpp"
#include "support/memory.hpp"

namespace test {

using Task = asio::awaitable<void>;

struct Rank {
  /// Ints in the memory of the backend under test.
  [[nodiscard]] Ints ints(std::size_t count, int value) const { return {gpu, count, value}; }
  /// Waits for all ranks, through another engine, whatever has become of `world`.
  [[nodiscard]] tutti::Work meet() const { return side.barrier(); }
  /// 1 + 2 + ... + size.
  [[nodiscard]] int sum_of_ranks() const { return size * (size + 1) / 2; }
  [[nodiscard]] int next() const { return (rank + 1) % size; }
  [[nodiscard]] int previous() const { return (rank + size - 1) % size; }

  tutti::Engine& engine;
  tutti::Group world;
  tutti::Group side;
  int rank;
  int size;
  Gpu* gpu;  ///< Null on the host backend.
  Log& log;
  tutti::JoinOptions join_options;  ///< Those that `world` came from.
};

enum class On : std::uint8_t { host, gpu, both };

/// Runs `body` on a fresh world of each of `sizes`, then shuts the engine down.
void spmd(On on, std::initializer_list<int> sizes, Task (*body)(Rank&));

inline void conformance(Task (*body)(Rank&)) { spmd(On::both, {1, 2, 3, 4, 5}, body); }

asio::awaitable<tutti::Error> outcome(tutti::Work work);
template <class Value>
asio::awaitable<tutti::Error> outcome(tutti::BasicWork<Value> work) {
  const auto result = co_await std::move(work)(asio::as_tuple(asio::deferred));
  co_return std::get<0>(result);
}
asio::awaitable<tutti::Error> outcome_of(const tutti::Work& work);
Task pause(Clock::duration length);
/// Whether `condition` comes true within the generous limit. The loop runs meanwhile.
asio::awaitable<bool> comes_true(const std::function<bool()>& condition);
/// Fails the test if that takes more than the generous limit.
Task until_released(const tutti::Work& work);

}  // namespace test
