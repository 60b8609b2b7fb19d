#include "operation.hpp"

#include <algorithm>

namespace bench {
namespace {

bool splits_input(Kind kind) { return kind == Kind::reduce_scatter || kind == Kind::all_to_all; }
bool splits_output(Kind kind) { return kind == Kind::all_gather || kind == Kind::all_to_all; }
std::size_t blocks(bool split, int size) { return split ? static_cast<std::size_t>(size) : 1; }

}  // namespace

const std::map<std::string, Kind>& kinds() {
  static const std::map<std::string, Kind> names{
      {"all_reduce", Kind::all_reduce}, {"broadcast", Kind::broadcast},
      {"all_gather", Kind::all_gather}, {"reduce_scatter", Kind::reduce_scatter},
      {"all_to_all", Kind::all_to_all}, {"sendrecv", Kind::sendrecv}};
  return names;
}

Operation::Operation(Kind kind, std::size_t bytes, int rank, int size)
    : kind(kind),
      rank(rank),
      size(size),
      block(std::max<std::size_t>(
          1, bytes / sizeof(float) / blocks(splits_input(kind) || splits_output(kind), size))) {}

std::size_t Operation::in_count() const { return block * blocks(splits_input(kind), size); }
std::size_t Operation::out_count() const { return block * blocks(splits_output(kind), size); }
std::size_t Operation::bytes() const { return std::max(in_count(), out_count()) * sizeof(float); }

double Operation::bus_factor() const {
  const double others = static_cast<double>(size - 1) / size;
  if (kind == Kind::all_reduce) return 2 * others;
  return splits_input(kind) || splits_output(kind) ? others : 1;
}

float Operation::expected(std::size_t index) const {
  const std::size_t own = static_cast<std::size_t>(rank) * block;
  const auto sum = [&](std::size_t at) {
    float total = 0;
    for (int each = 0; each < size; ++each) total += input(each, at);
    return total;
  };
  switch (kind) {
    case Kind::all_reduce: return sum(index);
    case Kind::broadcast: return input(0, index);
    case Kind::all_gather: return input(static_cast<int>(index / block), index % block);
    case Kind::reduce_scatter: return sum(own + index);
    case Kind::all_to_all: return input(static_cast<int>(index / block), own + (index % block));
    case Kind::sendrecv: return input(previous(), index);
  }
  return 0;
}

}  // namespace bench
