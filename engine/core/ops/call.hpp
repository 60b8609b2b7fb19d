#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "tutti/detail/request.hpp"
#include "tutti/options.hpp"
#include "tutti/results.hpp"

namespace tutti::core {

using detail::Kind;

/// The most thread blocks that NCCL gives a collective.
inline constexpr int max_ctas = 64;
/// The minimum and maximum number of thread blocks that the options allow.
using Ctas = std::array<int, 2>;
constexpr Ctas ctas_of(const NcclOptions& options) {
  return {options.min_ctas.value_or(1), options.max_ctas.value_or(max_ctas)};
}

/// How an operation uses one of its two buffers.
enum class Shape : std::uint8_t {
  unused,
  one,     ///< A single block.
  equal,   ///< A block for each rank, all of one size.
  layout,  ///< A block for each rank, from a Layout.
};

/// Which buffer only the root uses: `none` if there is no root, `neither` if all ranks use both.
enum class Root : std::uint8_t { none, neither, in, out };

struct KindTraits {
  std::string_view name;
  Shape in = Shape::unused;
  Shape out = Shape::unused;
  Root root = Root::none;
  bool reduces = false;
};

inline constexpr auto kind_table = std::to_array<KindTraits>({
    {"all_reduce", Shape::one, Shape::one, Root::none, true},
    {"broadcast", Shape::one, Shape::one, Root::neither},
    {"reduce", Shape::one, Shape::one, Root::out, true},
    {"all_gather", Shape::one, Shape::equal},
    {"reduce_scatter", Shape::equal, Shape::one, Root::none, true},
    {"all_to_all", Shape::equal, Shape::equal},
    {"gather", Shape::one, Shape::equal, Root::out},
    {"scatter", Shape::equal, Shape::one, Root::in},
    {"barrier"},
    {"send", Shape::one, Shape::unused},
    {"recv", Shape::unused, Shape::one},
    {"all_gather_v", Shape::one, Shape::layout},
    {"reduce_scatter_v", Shape::layout, Shape::one, Root::none, true},
    {"all_to_all_v", Shape::layout, Shape::layout},
    {"gather_v", Shape::one, Shape::layout, Root::out},
    {"scatter_v", Shape::layout, Shape::one, Root::in},
    {"connect"},
    {"split", Shape::one, Shape::equal},
    {"scan", Shape::one, Shape::one, Root::none, true},
    {"exclusive_scan", Shape::one, Shape::one, Root::none, true},
    {"allocate_symmetric", Shape::unused, Shape::one},
    {"with_nccl"},
    {"an unknown operation"},
});

constexpr const KindTraits& traits(Kind kind) noexcept {
  const auto index = static_cast<std::size_t>(kind);
  return index < kind_table.size() ? kind_table[index] : kind_table.back();
}

constexpr bool is_message(Kind kind) noexcept { return kind == Kind::send || kind == Kind::recv; }

constexpr bool is_collective(Kind kind) noexcept {
  return !is_message(kind) && kind != Kind::connect;
}

constexpr bool is_scan(Kind kind) noexcept {
  return kind == Kind::scan || kind == Kind::exclusive_scan;
}

/// The op of a call that reduces with `Options::function`.
inline constexpr Op function_op{static_cast<int>(Op::bit_xor) + 1};

/// The op of a call with a resizable output. It names the kind, since the host runs such a call as
/// collectives of other kinds.
inline constexpr int first_resizing_op = 16;
constexpr Op resizing_op(Kind kind) noexcept {
  return static_cast<Op>(first_resizing_op + static_cast<int>(kind));
}
constexpr bool is_resizing(Op op) noexcept { return static_cast<int>(op) >= first_resizing_op; }

/// Whether each block of the collective goes from one rank to one other.
constexpr bool is_exchange(Kind kind) noexcept {
  using enum Kind;
  return kind == all_to_all || kind == all_to_all_v || kind == gather || kind == gather_v ||
         kind == scatter || kind == scatter_v;
}

/// Part of a buffer, in elements.
struct Block {
  std::size_t offset = 0;
  std::size_t count = 0;
  bool operator==(const Block&) const = default;
};

/// One checked buffer of a call. All null and zero if this rank does not use it.
template <class Byte>
struct BufferArg {
  static constexpr std::size_t no_layout = SIZE_MAX;

  Byte* data = nullptr;
  std::size_t count = 0;
  std::size_t each = 0;            ///< Elements in a block, without a layout.
  std::size_t layout = no_layout;  ///< Where its blocks start in the work's `blocks`.
};

/// One checked operation. A work has one, or several if it is a batch. If its type is `opaque`, its
/// counts and blocks are in bytes.
struct Call {
  /// The size of one of the caller's elements, in bytes.
  [[nodiscard]] constexpr std::size_t element_size() const noexcept {
    return opaque_size != 0 ? opaque_size : size_of(type);
  }
  /// `opaque_size` as the ranks compare it. They compare the number of bytes too.
  [[nodiscard]] constexpr std::uint16_t compared_size() const noexcept {
    return static_cast<std::uint16_t>(std::min<std::uint32_t>(opaque_size, UINT16_MAX));
  }

  Kind kind{};
  DataType type = DataType::uint8;
  Op op = Op::sum;
  bool wide = false;  ///< Set only where it matters: for 16-bit floats on the GPU.
  int peer = 0;       ///< The peer or the root, as a rank in the group.
  int tag = 0;
  // Set for NCCL's native collectives, where they must be the same on all ranks.
  std::uint16_t batched = 0;    ///< How many others are in its batch. It wraps.
  std::uint8_t registered = 0;  ///< Bit 0: `in` is registered memory. Bit 1: `out` is.
  BufferArg<const std::byte> in{};
  BufferArg<std::byte> out{};
  /// Counts from 1: a collective among the group's collectives on the same kind of memory, and a
  /// message among those to or from its peer. 0 while it is only being recorded in a graph.
  std::uint64_t number = 0;
  double scale = 1;
  std::uint32_t opaque_size = 0;  ///< Of an element; 0 for the other types.
  /// A hash of where its buffers lie in symmetric memory, or 0 if they do not.
  std::uint32_t placement = 0;
  ReduceFunction function{};
  Received received{};  ///< Once a `recv` has succeeded.
};

}  // namespace tutti::core
