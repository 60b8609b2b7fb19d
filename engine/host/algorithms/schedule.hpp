#pragma once

#include <coroutine>
#include <cstddef>
#include <memory>
#include <vector>

#include "core/util/task.hpp"
#include "core/work_state.hpp"
#include "host/reduce/premultiplier.hpp"

namespace tutti::host {

/// What picks a group's algorithms, beside the call. It is the same on all its ranks.
struct Topology {
  bool shares_memory = false;  ///< All ranks expect to reach each other that way.
  bool reproducible = false;
};

/// What a collective algorithm sees: its call, and the messages of the round that it is building.
/// It does no I/O. Ranks are ranks in the group. Its memory is kept from one call to the next.
class RoundBuilder {
 public:
  enum class Way : std::uint8_t { send, send_ahead, receive, receive_in_place };
  struct Message {
    Message(Way way, int peer, std::byte* data, std::size_t bytes, std::size_t count) noexcept
        : way(way), peer(peer), data(data), bytes(bytes), count(count) {}

    Way way;
    int peer;
    std::byte* data;
    std::size_t bytes;
    std::size_t count;  ///< Elements that the whole call moves between this pair.
  };
  struct Copy {
    const std::byte* from = nullptr;
    std::byte* to = nullptr;
    std::size_t bytes = 0;
  };

  RoundBuilder(int rank, int size, Topology topology)
      : rank(rank), size(size), topology(topology), sources(static_cast<std::size_t>(size)) {}

  void send(int peer, const std::byte* data, std::size_t bytes, std::size_t count) {
    sends.emplace_back(Way::send, peer, const_cast<std::byte*>(data), bytes, count);
  }
  /// One that the peer receives in its next round. It is this rank's next round that waits for it.
  void send_ahead(int peer, const std::byte* data, std::size_t bytes, std::size_t count) {
    sends.emplace_back(Way::send_ahead, peer, const_cast<std::byte*>(data), bytes, count);
  }
  void receive(int peer, std::byte* data, std::size_t bytes, std::size_t count) {
    receives.emplace_back(Way::receive, peer, data, bytes, count);
  }
  /// A receive that may leave the message where it has arrived, and uses `room` otherwise. It is
  /// at `source(peer)` from the end of the round until the schedule next suspends.
  void receive_in_place(int peer, std::byte* fallback, std::size_t bytes, std::size_t count) {
    receives.emplace_back(Way::receive_in_place, peer, fallback, bytes, count);
  }
  /// Await this to end a round: the schedule resumes when all its messages have moved, and `copy`
  /// is made. With neither, it only lets the loop have a turn.
  static std::suspend_always exchange() noexcept { return {}; }

  /// The rank `distance` places on, around the ring. That is at most `size`, either way.
  [[nodiscard]] int ring_neighbour(int distance) const noexcept {
    const int place = rank + distance;
    if (place < 0) return place + size;
    return place < size ? place : place - size;
  }
  [[nodiscard]] const std::byte*& source(int peer) {
    return sources[static_cast<std::size_t>(peer)];
  }
  /// The most bytes to take from each rank in a round, to keep it short and its scratch small.
  [[nodiscard]] std::size_t piece() const noexcept;
  /// What `piece` is for two ranks.
  [[nodiscard]] std::size_t largest_piece() const noexcept;
  /// Valid until the next call. Its contents do not survive that.
  std::byte* scratch(std::size_t bytes) { return scratch_.at_least(bytes); }
  [[nodiscard]] std::size_t scratch_held() const noexcept { return scratch_.size(); }
  /// Room for the one schedule that runs at a time.
  void* frame(std::size_t bytes) { return frame_.at_least(bytes); }

  const int rank;
  const int size;
  const Topology topology;
  core::WorkState* work = nullptr;
  const core::Call* call = nullptr;
  std::vector<Message> sends;
  std::vector<Message> receives;          ///< Those from one peer stand together.
  Copy copy;                              ///< Of any size.
  std::vector<const std::byte*> sources;  ///< One for each rank, for a reduction.

 private:
  /// Not zeroed, which would hold up the loop.
  class Storage {
   public:
    std::byte* at_least(std::size_t bytes) {
      if (size_ < bytes) {
        bytes_ = std::make_unique_for_overwrite<Bytes>(bytes);
        size_ = bytes;
      }
      return bytes_.get();
    }
    [[nodiscard]] std::size_t size() const noexcept { return size_; }

   private:
    using Bytes = std::byte[];  // NOLINT(modernize-avoid-c-arrays)
    std::unique_ptr<Bytes> bytes_;
    std::size_t size_ = 0;
  };

  Storage scratch_;
  Storage frame_;
};

struct FrameInBuilder {
  static constexpr bool passes_exceptions_on = true;  ///< Its scratch memory may be refused.
  static void* operator new(std::size_t bytes, RoundBuilder& rounds) { return rounds.frame(bytes); }
  static void operator delete(void* /*frame*/) noexcept {}  // NOLINT(misc-new-delete-overloads)
};

/// An algorithm in progress: a coroutine that takes a RoundBuilder and suspends after each round.
using Schedule = core::BasicTask<FrameInBuilder>;

/// The rounds of one call: its algorithm, and whatever else it takes for no rank to succeed unless
/// all have made the same call. At most one exists for a RoundBuilder.
class CollectiveProgram {
 public:
  /// For `rounds.call`.
  void begin(RoundBuilder& rounds);
  /// Builds the next round, and says whether there is one.
  bool next(RoundBuilder& rounds) {
    rounds.sends.clear();
    rounds.receives.clear();
    if (premultiplier_.active()) [[unlikely]]
      return next_premultiplied(rounds);
    if (stage_ != Stage::last) [[unlikely]]
      return next_with_checks(rounds);
    return schedule_.resume();
  }
  void clear() {
    schedule_ = {};
    premultiplier_.clear();
  }
  explicit operator bool() const noexcept { return static_cast<bool>(schedule_); }

 private:
  enum class Stage : std::uint8_t { opening_barrier, signature_exchange, algorithm, last };

  bool next_with_checks(RoundBuilder& rounds);
  bool next_premultiplied(RoundBuilder& rounds);

  Premultiplier premultiplier_;
  bool summed_ = false;  ///< A premultiplied call has only its rounding left.
  Schedule schedule_;
  Stage stage_ = Stage::last;
};

}  // namespace tutti::host
