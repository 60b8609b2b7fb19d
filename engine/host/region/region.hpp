#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "core/signature.hpp"

namespace tutti::host {

/// One rank's view of the memory that a group's ranks on one machine share. Ranks are numbered
/// within that machine. The memory must start as zeros.
///
/// The ranks advance in steps. In each, a rank writes its data, publishes it, waits until all
/// others have published theirs, and reads. Each rank has two buffers, which it uses in turn. A
/// rank that has published a step has finished reading the one before, so no buffer needs a
/// release.
class Region {
 public:
  /// This much data travels in the cache line that publishes it.
  static constexpr std::size_t inline_bytes = 32;
  static constexpr std::size_t max_capacity = std::size_t{256} << 10U;
  /// Above the size of any region.
  static constexpr std::size_t max_bytes = std::size_t{1} << 36U;

  struct Mismatch {
    int rank;
    core::Signature theirs;
    core::Signature own;
  };

  /// The memory that gives `size` ranks buffers of `max_capacity`, as a power of two.
  static std::size_t ample_bytes(int size);
  /// The size of each buffer in a region of `bytes`, or 0 if that is too small.
  static std::size_t capacity_in(std::size_t bytes, int size);
  /// Prepares new memory, before any rank uses it. Returns false if the machine is out of memory.
  static bool create(std::span<std::byte> memory, int size, std::uint64_t group, bool crowded);
  static std::uint64_t group_of(std::span<const std::byte> memory);

  /// Other ranks wake this one through `doorbell`.
  Region(std::span<std::byte> memory, int rank, int size, std::uint64_t doorbell);

  [[nodiscard]] int rank() const noexcept { return rank_; }
  [[nodiscard]] int size() const noexcept { return size_; }
  /// The most that a rank can write in a step.
  [[nodiscard]] std::size_t capacity() const noexcept { return capacity_; }
  /// Whether the ranks outnumber their cores. All get the same answer.
  [[nodiscard]] bool is_crowded() const noexcept { return header_->crowded; }

  /// The steps that follow belong to `call`, and all ranks must have made the same one. `count` is
  /// its `block_count`.
  void set_call(const core::Call& call, std::size_t count) noexcept {
    call_.number = call.number;
    call_.count = std::uint64_t{call.compared_size()} << 48U | count;
    call_.rest = std::uint64_t{static_cast<std::uint32_t>(call.tag)} << 32U |
                 std::uint64_t{static_cast<std::uint16_t>(call.peer)} << 16U |
                 std::uint64_t{static_cast<std::uint8_t>(call.kind)} << 10U |
                 std::uint64_t{static_cast<std::uint8_t>(call.type)} << 5U |
                 static_cast<std::uint8_t>(call.op);
  }

  /// Where to write the next step's data. All ranks must pass the same `bytes`. The current step
  /// must be complete. Throws `bad_alloc` if the pages cannot be had.
  std::byte* outgoing(std::size_t bytes) {
    const unsigned turn = (step_ + 1) % 2;
    if (bytes <= inline_bytes) return own_->slots[turn].data.data();
    if (bytes > allocated_[turn]) [[unlikely]]
      allocate(turn, bytes);
    return buffer(rank_, turn);
  }
  /// Starts the next step. `wake_sleepers` must follow soon.
  void publish() noexcept {
    Slot& own = own_->slots[++step_ % 2];
    own.call = call_;
    own.step.store(step_, std::memory_order_release);
    awaited_ = 0;
  }
  /// Whether all ranks have published this step for the same call. If not, see `mismatch`.
  bool poll() noexcept {
    for (int rank = awaited_; rank < size_; ++rank) {
      if (rank == rank_ || (has_published(rank) && has_same_call(rank))) continue;
      awaited_ = rank;
      return false;
    }
    awaited_ = size_;
    return !mismatch_;
  }
  /// After a complete step: takes back the cache line that the next one is published in, so that
  /// this overlaps with whatever the caller does until then.
  void prefetch_next() const noexcept {
    const Slot& next = own_->slots[(step_ + 1) % 2];
#ifdef __x86_64__
    asm("prefetchw %0" : : "m"(next.call));  // The builtin only reads, unless the target is named.
#else
    __builtin_prefetch(&next, 1);
#endif
  }
  /// Whether the last step is not known to be complete.
  [[nodiscard]] bool is_waiting() const noexcept { return awaited_ < size_ || mismatch_; }
  /// What `rank` has written for this step, which must be complete.
  [[nodiscard]] const std::byte* incoming(int rank, std::size_t bytes) const noexcept {
    return bytes <= inline_bytes ? slot(rank).data.data() : buffer(rank, step_ % 2);
  }

  [[nodiscard]] bool has_published(int rank) const noexcept {
    return slot(rank).step.load(std::memory_order_acquire) == step_;
  }
  /// Once this is set, no step completes.
  [[nodiscard]] const std::optional<Mismatch>& mismatch() const noexcept { return mismatch_; }
  /// Records that this rank and `rank` disagree on how many elements pass between them.
  void note_different_counts(int rank, std::uint64_t theirs, std::uint64_t own);

  /// Asks to be woken by the rank that it waits for. Returns false if it should poll instead.
  bool prepare_to_sleep();
  /// After `prepare_to_sleep`: whether it should poll again.
  [[nodiscard]] bool was_woken() const noexcept {
    return own_member().sleeps_on.load() == 0 || has_published(awaited_);
  }
  /// Calls `ring` with the doorbell of each rank that sleeps until this one publishes.
  template <class Ring>
  void wake_sleepers(const Ring& ring) {
    // An exchange on both sides, so that either the sleeper sees the step or this sees the sleeper.
    if (own_->has_sleepers.exchange(false)) [[unlikely]]
      ring_sleepers(ring);
  }

  /// As `Link::shares_cpu`, for all other ranks.
  bool shares_cpu(int cpu);
  /// Whether a rank that has yet to publish this step last ran where this one did.
  [[nodiscard]] bool waits_for_own_cpu() const noexcept;

 private:
  /// Processors fetch cache lines in pairs.
  static constexpr std::size_t line_pair = 128;

  /// The parts of a signature that host calls use.
  struct CallKey {
    std::uint64_t number = 0;
    std::uint64_t count = 0;  ///< With the size of an opaque element in its top 16 bits.
    std::uint64_t rest = 0;   ///< The tag, root, kind, type and op, in one word to compare.

    bool operator==(const CallKey&) const = default;
    [[nodiscard]] core::Signature signature() const noexcept;
  };
  struct alignas(line_pair) Slot {
    CallKey call;
    std::atomic<std::uint32_t> step;  ///< Written last.
    alignas(inline_bytes) std::array<std::byte, inline_bytes> data;
  };
  static_assert(offsetof(Slot, data) + inline_bytes == 64);

  // The memory holds a Header, a Member for each rank, a Flags for each, and then the buffers.
  // Changing any of them requires a new `control::wire_version`.
  struct alignas(line_pair) Header {
    std::uint64_t group;
    bool crowded;
  };
  /// What seldom changes.
  struct Member {
    std::uint64_t doorbell;
    std::atomic<std::int32_t> sleeps_on;  ///< The rank that it waits for, plus 1, or 0.
    std::atomic<std::int32_t> cpu;        ///< Where it last ran, plus 1, or 0 if unknown.
  };
  struct Flags {
    std::array<Slot, 2> slots;
    alignas(line_pair) std::atomic<bool> has_sleepers;
  };

  static std::size_t flags_offset(int size);
  static std::size_t buffers_offset(int size);

  [[nodiscard]] Member& own_member() const { return members_[static_cast<std::size_t>(rank_)]; }
  [[nodiscard]] const Slot& slot(int rank) const noexcept { return ranks_[rank].slots[step_ % 2]; }
  [[nodiscard]] std::byte* buffer(int rank, unsigned turn) const noexcept {
    // Each of two ranks writes where it has just read, since those lines are in its cache already.
    const auto own = static_cast<std::size_t>(rank);
    return buffers_ + ((size_ == 2 ? own ^ turn : (2 * own) + turn) * capacity_);
  }
  bool has_same_call(int rank) noexcept {
    if (slot(rank).call == call_) return true;
    note_different_call(rank);
    return false;
  }
  template <class Ring>
  [[gnu::noinline]] void ring_sleepers(const Ring& ring) {
    for (Member& member : members_) {
      if (member.sleeps_on.load() != rank_ + 1) continue;
      if (member.sleeps_on.exchange(0) != 0) ring(member.doorbell);
    }
  }
  [[gnu::cold]] void note_different_call(int rank) noexcept;
  [[gnu::cold]] void allocate(unsigned turn, std::size_t bytes);

  int rank_;
  int size_;
  std::size_t capacity_;
  const Header* header_;
  std::span<Member> members_;
  Flags* ranks_;
  Flags* own_;
  std::byte* buffers_;

  CallKey call_;
  std::uint32_t step_ = 0;
  int awaited_;                             ///< All ranks before this one have published the step.
  std::array<std::size_t, 2> allocated_{};  ///< How much of each own buffer has pages.
  std::optional<Mismatch> mismatch_;
};

}  // namespace tutti::host
