// Recursive halving, the reverse of a Bruck all-gather. Slot i of a rank's scratch memory holds a
// partial result for the rank i positions ahead. Each round sends the upper slots, and reduces what
// it receives into the lower ones.

#include <algorithm>
#include <bit>

#include "host/algorithms/algorithms.hpp"
#include "host/reduce/reduction.hpp"

namespace tutti::host {
namespace {

/// One stripe of the input, in elements. Each rank's share has `each_` elements, or fewer at the
/// end.
class Stripe {
 public:
  /// Large enough to amortise the latency of a stripe's 2 log n rounds.
  static constexpr std::size_t max_bytes = std::size_t{4} << 20U;
  /// How many bytes a rank processes before it yields to the event loop.
  static constexpr std::size_t slice_bytes = std::size_t{128} << 10U;

  explicit Stripe(RoundBuilder& r)
      : r_(r),
        call_(*r.call),
        width_(size_of(call_.type)),
        wide_(kernels(call_.type, call_.op).width),
        scatters_(call_.kind == core::Kind::reduce_scatter),
        total_(scatters_ ? call_.out.count : call_.in.count) {}

  /// Advances to the next stripe, and returns false if there is none. An empty call has one stripe.
  bool next() {
    start_ += length_;
    if (slots_ != nullptr && start_ == total_) return false;
    const std::size_t ranks = index(r_.size);
    const std::size_t most = std::max<std::size_t>(max_bytes / wide_ / ranks, 1);
    length_ = piece_at(start_, scatters_ ? most : most * ranks, total_);
    each_ = scatters_ ? length_ : (length_ + ranks - 1) / ranks;
    slots_ = r_.scratch((each_ * wide_ * (ranks + (ranks / 2))) + 1);
    return true;
  }

  [[nodiscard]] std::size_t slice() const { return slice_bytes / wide_; }
  [[nodiscard]] std::size_t elements(int slots) const { return each_ * index(slots); }
  [[nodiscard]] std::size_t own_count() const { return share(r_.rank).count; }

  /// Copies one slice of the input into the slots, starting at their element `first`.
  void load(std::size_t first) const {
    const std::size_t end = std::min(first + slice(), elements(r_.size));
    for (std::size_t at = first; at < end;) {
      const core::Block from = share(r_.ring_neighbour(static_cast<int>(at / each_)));
      const std::size_t within = at % each_;
      const std::size_t count = std::min(each_ - within, end - at);
      const std::size_t real = piece_at(within, count, from.count);
      if (real != 0) {
        widen(call_.type, call_.op, r_.size, call_.in.data + ((from.offset + within) * width_),
              element(at), real);
      }
      std::fill(element(at + real), element(at + count), std::byte{});
      at += count;
    }
  }

  /// Adds a halving round, and returns how many slots it receives.
  int trade(int distance) const {
    const int moving = std::min(distance, r_.size - distance);
    const std::size_t bytes = elements(moving) * wide_;
    r_.send(r_.ring_neighbour(distance), element(elements(distance)), bytes, count());
    r_.receive(r_.ring_neighbour(-distance), element(elements(r_.size)), bytes, count());
    return moving;
  }

  void fold(std::size_t first, int slots) const {
    combine(call_.type, call_.op, element(first), element(elements(r_.size) + first),
            piece_at(first, slice(), elements(slots)));
  }

  void store(std::size_t first) const {
    finalize(call_.type, call_.op, r_.size, element(first), result() + (first * width_),
             piece_at(first, slice(), own_count()));
  }

  void spread(int have) const {
    double_blocks(r_, call_.out.data + (start_ * width_), each_ * width_, length_ * width_, have);
  }

  void collect_at_root() const {
    if (!gets_result(r_, r_.rank))
      return r_.send(call_.peer, result(), own_count() * width_, count());
    for (int step = 1; step < r_.size; ++step) {
      const core::Block theirs = share(r_.ring_neighbour(step));
      r_.receive(r_.ring_neighbour(step), call_.out.data + (theirs.offset * width_),
                 theirs.count * width_, count());
    }
  }

  /// The count in the call's signature.
  [[nodiscard]] std::size_t count() const { return total_; }

 private:
  [[nodiscard]] core::Block share(int rank) const {
    if (scatters_) return {(total_ * index(rank)) + start_, length_};
    const std::size_t offset = std::min(elements(rank), length_);
    return {start_ + offset, piece_at(offset, each_, length_)};
  }
  [[nodiscard]] std::byte* element(std::size_t at) const { return slots_ + (at * wide_); }
  [[nodiscard]] std::byte* result() const {
    if (!gets_result(r_, r_.rank)) return element(elements(1));
    return call_.out.data + ((scatters_ ? start_ : share(r_.rank).offset) * width_);
  }

  RoundBuilder& r_;
  const core::Call& call_;
  std::size_t width_;
  std::size_t wide_;
  bool scatters_;
  std::size_t total_;
  std::size_t start_ = 0;
  std::size_t length_ = 0;
  std::size_t each_ = 0;
  std::byte* slots_ = nullptr;
};

}  // namespace

Schedule reduce_halving_doubling(RoundBuilder& r) {
  const core::Kind kind = r.call->kind;
  Stripe stripe(r);
  r.send(r.ring_neighbour(-1), nullptr, 0, stripe.count());
  r.receive(r.ring_neighbour(1), nullptr, 0, stripe.count());
  while (stripe.next()) {
    for (std::size_t at = 0; at < stripe.elements(r.size); at += stripe.slice()) {
      if (at != 0) co_await RoundBuilder::exchange();
      stripe.load(at);
    }
    for (int distance = static_cast<int>(std::bit_floor(index(r.size - 1))); distance != 0;
         distance /= 2) {
      const int slots = stripe.trade(distance);
      co_await RoundBuilder::exchange();
      for (std::size_t at = 0; at < stripe.elements(slots); at += stripe.slice()) {
        if (at != 0) co_await RoundBuilder::exchange();
        stripe.fold(at, slots);
      }
    }
    for (std::size_t at = 0; at < stripe.own_count(); at += stripe.slice()) {
      if (at != 0) co_await RoundBuilder::exchange();
      stripe.store(at);
    }
    for (int have = 1; kind == core::Kind::all_reduce && have < r.size; have *= 2) {
      stripe.spread(have);
      co_await RoundBuilder::exchange();
    }
    if (kind != core::Kind::reduce) continue;
    stripe.collect_at_root();
    co_await RoundBuilder::exchange();
  }
}

}  // namespace tutti::host
