#pragma once

#include <coroutine>
#include <cstddef>
#include <memory>
#include <vector>

#include "core/util/task.hpp"
#include "core/work_state.hpp"

namespace tutti::host {

/// A growing buffer. It is not zeroed, since that would block the event loop.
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

/// Keeps memory for the coroutine frame of one running Schedule.
class FrameOwner {
 public:
  void* frame(std::size_t bytes) { return frame_.at_least(bytes); }

 private:
  Storage frame_;
};

/// The state that a collective algorithm works on: its call, and the messages of the round that it
/// is building. It does no I/O. Ranks are relative to the group. Its memory is reused between
/// calls.
class RoundBuilder : public FrameOwner {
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

  /// Up to this many ranks, each talks to all others. Larger groups use about 2 log n links a rank.
  static constexpr int few_ranks = 8;

  RoundBuilder(int rank, int size, bool reproducible)
      : rank(rank),
        size(size),
        sources(static_cast<std::size_t>(size)),
        reproducible_(reproducible) {}

  /// Whether the call must reduce in rank order.
  [[nodiscard]] bool keeps_rank_order() const noexcept {
    return size <= few_ranks || reproducible_ || call->op == core::function_op;
  }

  void clear() noexcept {
    sends.clear();
    receives.clear();
  }
  void send(int peer, const std::byte* data, std::size_t bytes, std::size_t count) {
    sends.emplace_back(Way::send, peer, const_cast<std::byte*>(data), bytes, count);
  }
  /// A send that the peer receives in its next round. This rank waits for it only in that round
  /// too.
  void send_ahead(int peer, const std::byte* data, std::size_t bytes, std::size_t count) {
    sends.emplace_back(Way::send_ahead, peer, const_cast<std::byte*>(data), bytes, count);
  }
  void receive(int peer, std::byte* data, std::size_t bytes, std::size_t count) {
    receives.emplace_back(Way::receive, peer, data, bytes, count);
  }
  /// A receive that leaves the message in the link's memory if it can, and otherwise copies it to
  /// `fallback`. `source(peer)` points to it from the end of the round until the next suspension.
  void receive_in_place(int peer, std::byte* fallback, std::size_t bytes, std::size_t count) {
    receives.emplace_back(Way::receive_in_place, peer, fallback, bytes, count);
  }
  /// Await this to end a round. The schedule resumes once all messages and `copy` are complete. An
  /// empty round only yields to the event loop.
  static std::suspend_always exchange() noexcept { return {}; }

  /// The rank `distance` positions ahead on the ring. `distance` must be from `-size` to `size`.
  [[nodiscard]] int ring_neighbour(int distance) const noexcept {
    const int place = rank + distance;
    if (place < 0) return place + size;
    return place < size ? place : place - size;
  }
  [[nodiscard]] const std::byte*& source(int peer) {
    return sources[static_cast<std::size_t>(peer)];
  }
  /// The maximum bytes to receive from each rank in a round, which keeps rounds short and scratch
  /// memory small. It holds whole elements.
  [[nodiscard]] std::size_t piece() const noexcept;
  /// The upper limit of `piece()`, which a group of two ranks uses.
  [[nodiscard]] static std::size_t largest_piece() noexcept;
  /// The memory and its contents are valid until the next call of this function.
  std::byte* scratch(std::size_t bytes) { return scratch_.at_least(bytes); }
  [[nodiscard]] std::size_t scratch_held() const noexcept { return scratch_.size(); }

  const int rank;
  const int size;
  core::WorkState* work = nullptr;
  const core::Call* call = nullptr;
  std::vector<Message> sends;
  std::vector<Message> receives;
  Copy copy;                              ///< A local copy, of any size.
  std::vector<const std::byte*> sources;  ///< One for each rank, for a reduction.

 private:
  bool reproducible_;
  Storage scratch_;
};

/// Puts a coroutine's frame in memory that its only argument keeps for it.
struct FrameInArgument {
  static constexpr bool passes_exceptions_on = true;  ///< Allocating scratch memory may throw.
  static void* operator new(std::size_t bytes, FrameOwner& owner) { return owner.frame(bytes); }
  static void operator delete(void* /*frame*/) noexcept {}  // NOLINT(misc-new-delete-overloads)
};

/// An algorithm in progress: a coroutine that suspends after each round.
using Schedule = core::BasicTask<FrameInArgument>;

/// The rounds of one call over links: its algorithm, plus the extra messages that keep any rank
/// from succeeding unless all have made the same call. At most one may exist for each RoundBuilder.
class LinkProgram {
 public:
  /// Selects the algorithm for `rounds.call`, whose op must not be `premul_sum`.
  void begin(RoundBuilder& rounds);
  /// Adds the next round's messages. Returns false if the call is complete.
  bool next(RoundBuilder& rounds) {
    if (stage_ != Stage::last) [[unlikely]]
      return next_with_checks(rounds);
    return schedule_.resume();
  }
  void clear() { schedule_ = {}; }

 private:
  enum class Stage : std::uint8_t { opening_barrier, signature_exchange, algorithm, last };

  bool next_with_checks(RoundBuilder& rounds);

  Schedule schedule_;
  Stage stage_ = Stage::last;
};

}  // namespace tutti::host
