#include "host/region/region.hpp"

#include <algorithm>
#include <bit>
#include <new>

#include "os/shared_memory.hpp"

namespace tutti::host {
namespace {

constexpr std::size_t page = 4096;

constexpr std::size_t round_up(std::size_t bytes, std::size_t unit) {
  return (bytes + unit - 1) / unit * unit;
}

}  // namespace

core::Signature Region::CallKey::signature() const noexcept {
  constexpr unsigned five_bits = 31;
  static_assert(core::kind_table.size() <= five_bits && DataType::opaque <= DataType{five_bits});
  return {.number = number,
          .count = count << 16U >> 16U,
          .root = static_cast<std::uint16_t>(rest >> 16U),
          .tag = static_cast<std::int32_t>(rest >> 32U),
          .kind = static_cast<core::Kind>((rest >> 10U) & five_bits),
          .type = static_cast<DataType>((rest >> 5U) & five_bits),
          .op = static_cast<Op>(rest & five_bits),
          .opaque_size = static_cast<std::uint16_t>(count >> 48U)};
}

std::size_t Region::flags_offset(int size) {
  return round_up(sizeof(Header) + (sizeof(Member) * static_cast<std::size_t>(size)), line_pair);
}

std::size_t Region::buffers_offset(int size) {
  return round_up(flags_offset(size) + (sizeof(Flags) * static_cast<std::size_t>(size)), page);
}

std::size_t Region::ample_bytes(int size) {
  return std::bit_ceil(buffers_offset(size) + (2 * max_capacity * static_cast<std::size_t>(size)));
}

std::size_t Region::capacity_in(std::size_t bytes, int size) {
  const auto ranks = static_cast<std::size_t>(size);
  const std::size_t room = bytes - std::min(bytes, buffers_offset(size));
  const std::size_t capacity = std::min(room / (2 * ranks) / page * page, max_capacity);
  // A buffer needs a cache line for each rank.
  return capacity >= 64 * ranks ? capacity : 0;
}

bool Region::create(std::span<std::byte> memory, int size, std::uint64_t group, bool crowded) {
  if (!os::allocate_pages(memory.first(buffers_offset(size)))) return false;
  new (memory.data()) Header{group, crowded};
  return true;
}

std::uint64_t Region::group_of(std::span<const std::byte> memory) {
  return reinterpret_cast<const Header*>(memory.data())->group;
}

Region::Region(std::span<std::byte> memory, int rank, int size, std::uint64_t doorbell)
    : rank_(rank),
      size_(size),
      capacity_(capacity_in(memory.size(), size)),
      header_(reinterpret_cast<const Header*>(memory.data())),
      members_(reinterpret_cast<Member*>(&memory[sizeof(Header)]), static_cast<std::size_t>(size)),
      ranks_(reinterpret_cast<Flags*>(&memory[flags_offset(size)])),
      own_(ranks_ + rank),
      buffers_(&memory[buffers_offset(size)]),
      awaited_(size) {
  own_member().doorbell = doorbell;
}

// A rank allocates its own pages, which puts them on its NUMA node.
void Region::allocate(unsigned turn, std::size_t bytes) {
  const std::size_t length = round_up(bytes, page);
  if (!os::allocate_pages({buffer(rank_, turn), length})) throw std::bad_alloc();
  allocated_[turn] = length;
}

void Region::note_different_call(int rank) noexcept {
  if (!mismatch_) mismatch_ = {rank, slot(rank).call.signature(), call_.signature()};
}

void Region::note_different_counts(int rank, std::uint64_t theirs, std::uint64_t own) {
  Mismatch& found = mismatch_.emplace(Mismatch{rank, call_.signature(), call_.signature()});
  found.theirs.count = theirs;
  found.own.count = own;
}

bool Region::prepare_to_sleep() {
  if (poll()) return false;
  // A rank that never comes must not hide that two others differ.
  for (int rank = awaited_ + 1; rank < size_; ++rank) {
    if (has_published(rank)) has_same_call(rank);
  }
  if (mismatch_) return false;
  own_member().sleeps_on = awaited_ + 1;
  ranks_[awaited_].has_sleepers.exchange(true);
  return !has_published(awaited_);
}

bool Region::waits_for_own_cpu() const noexcept {
  constexpr auto relaxed = std::memory_order_relaxed;
  const std::int32_t own = own_member().cpu.load(relaxed);
  for (int rank = awaited_; rank < size_; ++rank) {
    const Member& member = members_[static_cast<std::size_t>(rank)];
    if (member.cpu.load(relaxed) == own && !has_published(rank)) return true;
  }
  return false;
}

bool Region::shares_cpu(int cpu) {
  constexpr auto relaxed = std::memory_order_relaxed;
  // Stored only after a move, so that the others keep the cache line.
  if (own_member().cpu.load(relaxed) != cpu + 1) own_member().cpu.store(cpu + 1, relaxed);
  const auto is_here = [&](const Member& member) { return member.cpu.load(relaxed) == cpu + 1; };
  return cpu >= 0 && std::ranges::count_if(members_, is_here) > 1;
}

}  // namespace tutti::host
