#include "host/region/region_collective.hpp"

#include <algorithm>
#include <bit>

namespace tutti::host {
namespace {

using core::Block;

constexpr std::size_t cache_line = 64;
/// While all ranks' inputs together fit in this, one step matters more than less traffic.
constexpr std::size_t one_shot_bytes = std::size_t{32} << 10U;
constexpr std::size_t crowded_one_shot_bytes = std::size_t{128} << 10U;
/// What a rank reads from all others in one step.
constexpr std::size_t max_read = std::size_t{512} << 10U;
/// A piece of this size stays in the cache between two steps.
constexpr std::size_t cached_piece = std::size_t{64} << 10U;
constexpr std::size_t min_piece = std::size_t{8} << 10U;

constexpr std::size_t whole_lines(std::size_t bytes) { return bytes / cache_line * cache_line; }

}  // namespace

// Ranks that share cores take turns at every step, so they use as few steps as they can.
RegionCollective::RegionCollective(Region& region)
    : region_(region),
      rank_(region.rank()),
      size_(region.size()),
      sources_(static_cast<std::size_t>(size_)) {
  const std::size_t limit =
      region.is_crowded() ? region.capacity() : std::min(region.capacity(), cached_piece);
  max_piece_ = std::min(limit, std::max(whole_lines(max_read / sources_.size()), min_piece));
  max_block_piece_ = std::min(limit, whole_lines(region.capacity() / sources_.size()));
  min_piece_ = std::min({min_piece, max_piece_, max_block_piece_});
  const std::size_t together = region.is_crowded() ? crowded_one_shot_bytes : one_shot_bytes;
  // With two ranks, both algorithms move the same bytes.
  max_one_shot_ =
      size_ <= 2 ? SIZE_MAX : std::max(together / sources_.size(), Region::inline_bytes);
}

void RegionCollective::begin(const core::Call& call, std::span<const Block> blocks) {
  begin(call, blocks, core::block_count(call));
  if (core::has_layout(call.kind)) stage_ = Stage::write_counts;
}

void RegionCollective::begin(const core::Call& call, std::span<const Block> blocks,
                             std::size_t longest) {
  call_ = &call;
  blocks_ = blocks;
  plan(longest);
}

void RegionCollective::plan(std::size_t longest) {
  stage_ = Stage::write;
  step_.kind = Pattern::of(call_->kind);
  step_.width = size_of(call_->type);
  length_ = longest * step_.width;
  two_shot_ = is_two_shot(step_.kind, length_);
  step_.offset = 0;
  step_.piece = choose_piece();
  step_.bytes = step_.piece;
  if (two_shot_ || step_.kind.has_blocks()) step_.bytes *= sources_.size() - (two_shot_ ? 0 : 1);
  step_.is_large = call_->out.count * step_.width >= uncached_bytes;
}

Block RegionCollective::share(std::size_t start, int rank) const noexcept {
  const std::size_t offset =
      std::min(start + (static_cast<std::size_t>(rank) * step_.piece), length_);
  return {offset, std::min(step_.piece, length_ - offset)};
}

std::size_t RegionCollective::choose_piece() const noexcept {
  const std::size_t ranks = sources_.size();
  if (two_shot_)
    return std::min(max_block_piece_, whole_lines((length_ + (ranks * cache_line) - 1) / ranks));
  if (step_.kind.root != Root::neither)
    return std::min(length_, step_.kind.has_blocks() ? max_block_piece_ : max_piece_);
  // The readers of a broadcast are idle until the first piece is there.
  const std::size_t wanted = region_.is_crowded()
                                 ? length_
                                 : std::clamp(whole_lines(length_ / 4), min_piece, cached_piece);
  return std::min({length_, wanted, region_.capacity()});
}

// The step holds how many elements this rank gives to each, and then the largest of those.
void RegionCollective::write_counts() {
  const Pattern kind = step_.kind;
  step_.bytes = (sources_.size() + 1) * sizeof(std::uint64_t);
  auto* const counts = reinterpret_cast<std::uint64_t*>(region_.outgoing(step_.bytes));
  for (int peer = 0; peer < size_; ++peer) {
    counts[peer] = kind.gives(rank_, call_->peer) && kind.takes(peer, call_->peer)
                       ? block(call_->in, kind.in, peer).count
                       : 0;
  }
  counts[size_] = *std::max_element(counts, counts + size_);
  region_.publish();
}

// A rank that finds a difference publishes nothing more, so no other can succeed.
bool RegionCollective::read_counts() {
  const Pattern kind = step_.kind;
  std::uint64_t longest = 0;
  for (int peer = 0; peer < size_; ++peer) {
    const auto* const counts =
        reinterpret_cast<const std::uint64_t*>(region_.incoming(peer, step_.bytes));
    const std::size_t expected = kind.gives(peer, call_->peer) && kind.takes(rank_, call_->peer)
                                     ? block(call_->out, kind.out, peer).count
                                     : 0;
    if (counts[rank_] != expected) {
      region_.note_different_counts(peer, counts[rank_], expected);
      return false;
    }
    longest = std::max(longest, counts[size_]);
  }
  plan(longest);
  return true;
}

void RegionCollective::write_shares() {
  std::byte* const to = region_.outgoing(step_.bytes);
  for (int peer = 0; peer < size_; ++peer) {
    const Block theirs = share(step_.offset, peer);
    if (peer != rank_)
      copy_bytes(call_->in.data + theirs.offset, theirs.count, to + place(step_, rank_, peer));
  }
}

void RegionCollective::read_shares() {
  const bool has_output = step_.kind.takes(rank_, call_->peer);
  for (int distance = 1; distance < size_ && step_.offset != 0 && has_output; ++distance) {
    const int peer = (rank_ + distance) % size_;
    const Block theirs = share(step_.offset - step_.bytes, peer);
    copy_bytes(region_.incoming(peer, step_.bytes) + place(step_, peer, peer), theirs.count,
               call_->out.data + theirs.offset);
  }
  const Block own = share(step_.offset, rank_);
  if (own.count == 0) return;
  for (int peer = 0; const std::byte*& source : sources_) {
    source = peer == rank_ ? call_->in.data + own.offset
                           : region_.incoming(peer, step_.bytes) + place(step_, peer, rank_);
    ++peer;
  }
  std::byte* const result = region_.outgoing(step_.bytes) + place(step_, rank_, rank_);
  reduce(call_->type, call_->op, sources_, result, own.count >> std::countr_zero(step_.width));
  if (has_output) copy_bytes(result, own.count, call_->out.data + own.offset);
}

void RegionCollective::write_next() {
  if (two_shot_) return write_shares();
  const bool is_pipeline = step_.kind.root == Root::neither && rank_ == call_->peer && size_ > 1 &&
                           length_ > 2 * step_.piece && !region_.is_crowded();
  if (!is_pipeline || !store_selector_.choose_uncached(step_.offset / step_.piece, step_.piece))
    return write(step_, *call_);
  const std::span from = piece(step_, call_->in, Shape::one, rank_);
  copy_uncached(from.data(), from.size(), region_.outgoing(step_.bytes));
}

bool RegionCollective::next() {
  if (stage_ == Stage::read && two_shot_) {
    read_shares();
    if (step_.offset >= length_) return false;
    step_.offset += step_.bytes;
  } else if (stage_ == Stage::read) {
    read(step_, *call_);
    step_.offset += step_.piece;
    if (step_.offset >= length_) return false;
  } else if (stage_ == Stage::write_counts) [[unlikely]] {
    write_counts();
    stage_ = Stage::read_counts;
    return true;
  } else if (stage_ == Stage::read_counts && !read_counts()) [[unlikely]] {
    return true;
  }
  write_next();
  region_.publish();
  stage_ = Stage::read;
  return true;
}

}  // namespace tutti::host
