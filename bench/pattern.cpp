#include "pattern.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

#include "core/ops/scalar.hpp"
#include "core/util/hash.hpp"

namespace bench {
namespace {

using tutti::DataType;
using tutti::Op;

/// Values repeat after this many, a prime, so that a large buffer is quick to fill and to check.
constexpr std::size_t period = 1021;

bool is_float(DataType type) { return type >= DataType::float16; }

/// The type holds all whole numbers up to this.
int exact_up_to(DataType type) {
  if (size_of(type) == 1) return is_float(type) ? 8 : 127;
  return size_of(type) == 2 ? 256 : 1 << 20;
}

// Where the type is too narrow for all ranks to count in an element, they take turns.
int input_of(const Operation& o, unsigned seed, int rank, std::size_t place) {
  const auto noise = static_cast<int>(tutti::core::mix(seed, rank, place) >> 40U);
  const int turn = (rank + static_cast<int>(place)) % o.size;
  const int limit = exact_up_to(o.type) / (o.op == Op::premul_sum ? 2 : 1);
  if (!reduces(o.kind) || o.op == Op::min || o.op == Op::max) return 1 + (noise % limit);
  if (o.op == Op::prod) return turn < 3 ? 1 + (noise % 2) : 1;
  const int terms = std::min(o.size, o.op == Op::avg && is_float(o.type) ? 2 : limit / 2);
  return turn < terms ? 1 + (noise % (limit / terms)) : 0;
}

double reduction_of(const Operation& o, unsigned seed, std::size_t place) {
  double total = 0;
  for (int rank = 0; rank < o.size; ++rank) {
    const double value = input_of(o, seed, rank, place) * o.seen_by(rank).scale();
    switch (rank == 0 ? Op::sum : o.op) {
      case Op::prod: total *= value; break;
      case Op::min: total = std::min(total, value); break;
      case Op::max: total = std::max(total, value); break;
      default: total += value;
    }
  }
  return o.op == Op::avg ? total / o.size : total;
}

/// One period of a rank's input or of the reduction, from `start` on.
std::vector<std::byte> one_period(const Operation& o, unsigned seed, int source,
                                  std::size_t start) {
  const std::size_t width = size_of(o.type);
  std::vector<std::byte> bytes(period * width);
  for (std::size_t i = 0; i < period; ++i) {
    const std::size_t place = (start + i) % period;
    const double value = source == Operation::Piece::all_ranks ? reduction_of(o, seed, place)
                                                               : input_of(o, seed, source, place);
    std::copy_n(tutti::core::to_scalar(o.type, value).bytes.begin(), width, &bytes[i * width]);
  }
  return bytes;
}

/// Units in the last place. NCCL divides before it adds, which makes three roundings.
std::uint64_t leeway(const Operation& o) {
  const bool exact =
      o.op != Op::avg || !is_float(o.type) || std::has_single_bit(static_cast<unsigned>(o.size));
  return exact ? 0 : 3;
}

std::uint64_t count_differing(const Operation& o, std::span<const std::byte> got,
                              const std::byte* wanted) {
  if (std::memcmp(got.data(), wanted, got.size()) == 0) return 0;
  const std::size_t width = size_of(o.type);
  std::uint64_t wrong = 0;
  for (std::size_t at = 0; at < got.size(); at += width) {
    std::uint64_t one = 0;
    std::uint64_t other = 0;
    std::memcpy(&one, &got[at], width);
    std::memcpy(&other, wanted + at, width);
    if (std::max(one, other) - std::min(one, other) > leeway(o)) ++wrong;
  }
  return wrong;
}

}  // namespace

void fill_input(const Operation& operation, unsigned seed, std::span<std::byte> input) {
  const std::vector<std::byte> values = one_period(operation, seed, operation.rank, 0);
  for (std::size_t at = 0; at < input.size(); at += values.size()) {
    std::copy_n(values.begin(), std::min(values.size(), input.size() - at), &input[at]);
  }
}

std::uint64_t count_wrong(const Operation& operation, unsigned seed,
                          std::span<const std::byte> output) {
  const std::size_t width = size_of(operation.type);
  std::uint64_t wrong = 0;
  for (const Operation::Piece& piece : operation.pieces()) {
    const std::vector<std::byte> wanted =
        one_period(operation, seed, piece.source, piece.source_offset);
    for (auto rest = output.subspan(piece.offset * width, piece.count * width); !rest.empty();) {
      const std::size_t length = std::min(rest.size(), wanted.size());
      wrong += count_differing(operation, rest.first(length), wanted.data());
      rest = rest.subspan(length);
    }
  }
  return wrong;
}

}  // namespace bench
