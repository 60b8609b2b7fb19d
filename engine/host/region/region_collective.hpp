#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <span>
#include <vector>

#include "host/reduce/reduction.hpp"
#include "host/region/region.hpp"
#include "host/region/store_selector.hpp"

namespace tutti::host {

/// Runs one collective at a time among the ranks of a Region, in pieces that stay in the cache. A
/// rank writes each piece once, however many ranks read it. Reductions are in rank order.
///
/// A step holds one piece of the input, or one piece of each of its blocks. A large `all_reduce` or
/// `reduce` is two-shot: a step holds each other rank's share of a stripe, and this rank's reduced
/// share of the stripe before.
class RegionCollective {
 public:
  explicit RegionCollective(Region& region);

  [[nodiscard]] Region& region() const noexcept { return region_; }

  /// `call` and `blocks`, which holds its layouts, must outlive the collective. A `_v` form takes
  /// an extra step, in which the ranks compare their counts.
  void begin(const core::Call& call, std::span<const core::Block> blocks = {});
  /// For a `_v` form whose counts are known to agree. `longest` is the largest of them.
  void begin(const core::Call& call, std::span<const core::Block> blocks, std::size_t longest);
  /// Reads the last step, which must be complete, and publishes the next. Returns false if the
  /// collective has finished instead.
  bool next();

  // These run a call that has no layout and takes one step, without `begin` and `next`. Its kind
  // is a constant, which removes most branches.

  template <core::Kind TheKind>
  [[nodiscard, gnu::always_inline]] bool takes_one_step(const core::Call& call) const noexcept {
    const Step step = only_step<TheKind>(call);
    return step.piece <= min_piece_ && !is_two_shot(step.kind, step.piece);
  }
  template <core::Kind TheKind>
  [[gnu::always_inline]] void write_only_step(const core::Call& call) {
    region_.set_call(call, std::max(call.in.each, call.out.each));
    write(only_step<TheKind>(call), call);
    region_.publish();
  }
  /// The step must be complete.
  template <core::Kind TheKind>
  [[gnu::always_inline]] void read_only_step(const core::Call& call) {
    region_.prefetch_next();
    read(only_step<TheKind>(call), call);
  }
  /// After `begin`: the first step has been published already, by `write_only_step`.
  void skip_first_write() noexcept { stage_ = Stage::read; }

 private:
  using Root = core::Root;
  using Shape = core::Shape;
  enum class Stage : std::uint8_t { write_counts, read_counts, write, read };

  /// The KindTraits that matter here.
  struct Pattern {
    Shape in;
    Shape out;
    Root root;
    bool reduces;

    static constexpr Pattern of(core::Kind kind) noexcept {
      const core::KindTraits& all = core::traits(kind);
      return {all.in, all.out, all.root, all.reduces};
    }
    /// Whether each rank gets another part of the input.
    [[nodiscard]] constexpr bool has_blocks() const noexcept { return in >= Shape::equal; }
    [[nodiscard]] constexpr bool gives(int rank, int root_rank) const noexcept {
      return (root != Root::in && root != Root::neither) || rank == root_rank;
    }
    [[nodiscard]] constexpr bool takes(int rank, int root_rank) const noexcept {
      return root != Root::out || rank == root_rank;
    }
  };
  /// Its sizes are in bytes.
  struct Step {
    Pattern kind;
    std::size_t width;
    std::size_t offset;  ///< How far into each block it starts.
    std::size_t piece;
    std::size_t bytes;  ///< Of all the pieces that a rank writes.
    bool is_large;      ///< Whether the call's output is too large for the cache.
  };

  template <core::Kind TheKind>
  [[nodiscard, gnu::always_inline]] Step only_step(const core::Call& call) const noexcept {
    constexpr Pattern kind = Pattern::of(TheKind);
    const std::size_t width = size_of(call.type);
    const std::size_t piece = std::max(call.in.each, call.out.each) * width;
    return {kind, width, 0, piece, kind.has_blocks() ? piece * (sources_.size() - 1) : piece,
            false};
  }
  [[nodiscard]] bool is_two_shot(Pattern kind, std::size_t length) const noexcept {
    return kind.reduces && !kind.has_blocks() && length > max_one_shot_;
  }

  /// If a step has a piece for each rank: where `writer` puts that for `reader`. They are in ring
  /// order, so the writer's own comes last, and two ranks use the same place.
  [[nodiscard]] std::size_t place(const Step& step, int writer, int reader) const noexcept {
    const int before = reader - writer - 1;
    return step.piece * static_cast<std::size_t>(before < 0 ? before + size_ : before);
  }

  /// The part of a buffer that goes to or comes from `rank`, in elements.
  template <class Byte>
  [[nodiscard, gnu::always_inline]] core::Block block(const core::BufferArg<Byte>& arg, Shape shape,
                                                      int rank) const noexcept {
    const auto index = static_cast<std::size_t>(rank);
    if (shape == Shape::layout) return blocks_[arg.layout + index];
    return {shape == Shape::equal ? index * arg.each : 0, arg.each};
  }
  /// The step's piece of that part.
  template <class Byte>
  [[nodiscard, gnu::always_inline]] std::span<Byte> piece(const Step& step,
                                                          const core::BufferArg<Byte>& arg,
                                                          Shape shape, int rank) const noexcept {
    const core::Block whole = block(arg, shape, rank);
    const std::size_t bytes = whole.count * step.width;
    const std::size_t start = std::min(step.offset, bytes);
    return {arg.data + (whole.offset * step.width) + start, std::min(step.piece, bytes - start)};
  }

  [[gnu::always_inline]] void write(const Step& step, const core::Call& call) {
    const Pattern kind = step.kind;
    if (kind.in == Shape::unused || !kind.gives(rank_, call.peer)) return;
    if (kind.has_blocks()) {
      std::byte* const to = region_.outgoing(step.bytes);
      for (int peer = 0; peer < size_; ++peer) {
        if (peer == rank_) continue;
        const std::span from = piece(step, call.in, kind.in, peer);
        copy_bytes(from.data(), from.size(), to + place(step, rank_, peer));
      }
    } else if (size_ > 1 && (kind.root != Root::out || rank_ != call.peer)) {
      const std::span from = piece(step, call.in, kind.in, rank_);
      copy_bytes(from.data(), from.size(), region_.outgoing(step.bytes));
    }
  }

  /// Where the piece is that `peer` gives to this rank.
  [[nodiscard, gnu::always_inline]] const std::byte* source(const Step& step,
                                                            const core::Call& call,
                                                            int peer) const noexcept {
    if (peer == rank_) return piece(step, call.in, step.kind.in, rank_).data();
    return region_.incoming(peer, step.bytes) +
           (step.kind.has_blocks() ? place(step, peer, rank_) : 0);
  }

  [[gnu::always_inline]] void read(const Step& step, const core::Call& call) {
    const Pattern kind = step.kind;
    if (kind.out == Shape::unused || !kind.takes(rank_, call.peer)) return;
    if (kind.reduces) {
      const std::span to = piece(step, call.out, kind.out, rank_);
      const std::size_t count = to.size() >> std::countr_zero(step.width);
      if (size_ == 2 && !step.is_large) {
        return reduce_pair(call.type, call.op, source(step, call, 0), source(step, call, 1),
                           to.data(), count);
      }
      for (int peer = 0; const std::byte*& each : sources_) each = source(step, call, peer++);
      const bool uncached = step.is_large && to.data() != source(step, call, rank_);
      return reduce(call.type, call.op, sources_, to.data(), count,
                    uncached ? Output::uncached : Output::cached);
    }
    // Each rank starts with its own piece, so that they do not all read the same one at once.
    const bool has_one_giver = kind.out == Shape::one;
    int peer = has_one_giver ? call.peer : rank_;
    for (int left = has_one_giver ? 1 : size_; left != 0; --left) {
      const std::span to = piece(step, call.out, kind.out, peer);
      const std::byte* const from = source(step, call, peer);
      step.is_large&& from != to.data() ? copy_uncached(from, to.size(), to.data())
                                        : copy_bytes(from, to.size(), to.data());
      peer = peer + 1 == size_ ? 0 : peer + 1;
    }
  }

  void plan(std::size_t longest);
  [[nodiscard]] std::size_t choose_piece() const noexcept;
  void write_next();
  void write_counts();
  bool read_counts();
  /// `rank`'s share of the stripe at `start`, in bytes.
  [[nodiscard]] core::Block share(std::size_t start, int rank) const noexcept;
  void write_shares();
  void read_shares();

  Region& region_;
  const int rank_;
  const int size_;
  // These limits are in bytes.
  std::size_t max_piece_;        ///< If a step holds one.
  std::size_t max_block_piece_;  ///< If a step holds one for each rank.
  std::size_t min_piece_;        ///< No block of this size or less is cut.
  std::size_t max_one_shot_;
  std::vector<const std::byte*> sources_;
  StoreSelector store_selector_;

  const core::Call* call_ = nullptr;
  std::span<const core::Block> blocks_;
  Stage stage_ = Stage::write;
  bool two_shot_ = false;
  std::size_t length_ = 0;  ///< Of the longest block, in bytes.
  Step step_{};
};

}  // namespace tutti::host
