#pragma once

#include <coroutine>
#include <cstddef>
#include <vector>

#include "core/routine.hpp"
#include "core/work_state.hpp"

namespace tutti::host {

/// What a collective algorithm sees: its call, and the messages of the round that it is building.
/// It does no I/O. Ranks are ranks in the group. Its memory is kept from one call to the next.
class Rounds {
 public:
  struct Message {
    bool sending = false;
    int peer = 0;
    std::byte* data = nullptr;
    std::size_t bytes = 0;
    std::size_t count = 0;  ///< Elements that the whole call moves between this pair.
  };

  Rounds(int rank, int size) : rank(rank), size(size), sources(static_cast<std::size_t>(size)) {}

  void send(int peer, const std::byte* data, std::size_t bytes, std::size_t count) {
    messages.push_back({true, peer, const_cast<std::byte*>(data), bytes, count});
  }
  void receive(int peer, std::byte* data, std::size_t bytes, std::size_t count) {
    messages.push_back({false, peer, data, bytes, count});
  }
  /// Await this to end a round: the schedule resumes when all its messages have moved.
  static std::suspend_always exchange() noexcept { return {}; }

  /// The rank `distance` places on, around the ring; `distance` may be negative.
  [[nodiscard]] int around(int distance) const noexcept { return (rank + size + distance) % size; }
  /// The most bytes for one message, such that a round stays short and its scratch small.
  [[nodiscard]] std::size_t piece() const noexcept;
  /// Valid until the next call. Its contents do not survive that.
  std::byte* scratch(std::size_t bytes) { return grow(scratch_, bytes); }
  /// Room for the one schedule that runs at a time.
  void* frame(std::size_t bytes) { return grow(frame_, bytes); }

  const int rank;
  const int size;
  const core::WorkState* work = nullptr;
  const core::Call* call = nullptr;
  std::vector<Message> messages;
  std::vector<const std::byte*> sources;  ///< One for each rank, for a reduction.

 private:
  static std::byte* grow(std::vector<std::byte>& storage, std::size_t bytes) {
    if (storage.size() < bytes) storage.resize(bytes);
    return storage.data();
  }

  std::vector<std::byte> scratch_;
  std::vector<std::byte> frame_;
};

struct FrameInRounds {
  static void* operator new(std::size_t bytes, Rounds& rounds) { return rounds.frame(bytes); }
  static void operator delete(void* /*frame*/) noexcept {}  // NOLINT(misc-new-delete-overloads)
};

/// An algorithm in progress: a coroutine that takes a Rounds and suspends after each round.
using Schedule = core::BasicRoutine<FrameInRounds>;

/// Picks the algorithm for `rounds.call`. No other schedule of these rounds may exist.
Schedule plan(Rounds& rounds);

}  // namespace tutti::host
