#include "operation.hpp"

#include <algorithm>

namespace bench {
namespace {

using enum Kind;
using tutti::DataType;
using tutti::Op;

bool is_among(Kind kind, std::initializer_list<Kind> some) {
  return std::ranges::count(some, kind) != 0;
}
bool divides(Kind kind) { return divides_input(kind) || divides_output(kind); }

}  // namespace

const std::map<std::string, Kind>& kinds() {
  static const std::map<std::string, Kind> names{{"all_reduce", all_reduce},
                                                 {"broadcast", broadcast},
                                                 {"reduce", reduce},
                                                 {"all_gather", all_gather},
                                                 {"reduce_scatter", reduce_scatter},
                                                 {"all_to_all", all_to_all},
                                                 {"alltoall", all_to_all},
                                                 {"gather", gather},
                                                 {"scatter", scatter},
                                                 {"sendrecv", sendrecv},
                                                 {"barrier", barrier},
                                                 {"all_gather_v", all_gather_v},
                                                 {"reduce_scatter_v", reduce_scatter_v},
                                                 {"all_to_all_v", all_to_all_v},
                                                 {"alltoallv", all_to_all_v},
                                                 {"gather_v", gather_v},
                                                 {"scatter_v", scatter_v}};
  return names;
}

const std::vector<std::pair<std::string, DataType>>& types() {
  static const std::vector<std::pair<std::string, DataType>> names{
      {"int8", DataType::int8},          {"uint8", DataType::uint8},
      {"int32", DataType::int32},        {"uint32", DataType::uint32},
      {"int64", DataType::int64},        {"uint64", DataType::uint64},
      {"half", DataType::float16},       {"float", DataType::float32},
      {"double", DataType::float64},     {"bfloat16", DataType::bfloat16},
      {"f8e4m3", DataType::float8_e4m3}, {"f8e5m2", DataType::float8_e5m2}};
  return names;
}

const std::vector<std::pair<std::string, Op>>& ops() {
  static const std::vector<std::pair<std::string, Op>> names{
      {"sum", Op::sum}, {"prod", Op::prod}, {"max", Op::max},
      {"min", Op::min}, {"avg", Op::avg},   {"mulsum", Op::premul_sum}};
  return names;
}

bool reduces(Kind kind) {
  return is_among(kind, {all_reduce, reduce, reduce_scatter, reduce_scatter_v});
}
bool has_root(Kind kind) {
  return is_among(kind, {broadcast, reduce, gather, scatter, gather_v, scatter_v});
}
bool divides_input(Kind kind) {
  return is_among(kind,
                  {reduce_scatter, all_to_all, scatter, reduce_scatter_v, all_to_all_v, scatter_v});
}
bool divides_output(Kind kind) {
  return is_among(kind, {all_gather, all_to_all, gather, all_gather_v, all_to_all_v, gather_v});
}

Operation Operation::of_floats(Kind kind, std::size_t bytes, int rank, int size) {
  const std::size_t blocks = divides(kind) ? static_cast<std::size_t>(size) : 1;
  return {kind, rank, size, std::max<std::size_t>(1, bytes / sizeof(float) / blocks)};
}

void Operation::resize(std::size_t bytes) {
  if (divides(kind)) bytes = bytes / static_cast<std::size_t>(size) / 16 * 16;
  block = kind == barrier ? 0 : bytes / size_of(type);
}

// In an all_to_all_v, both ranks of a pair come to the same count, so it can be done in place.
std::size_t Operation::count_of(int peer) const {
  const int place = kind == all_to_all_v ? (rank + peer) % size : peer;
  if (kind < all_gather_v || (place % 2 == 0 && place + 1 == size)) return block;
  return place % 2 == 0 ? block - (block / 2) : block + (block / 2);
}

std::size_t Operation::whole_or_own(bool whole) const {
  return whole ? block * static_cast<std::size_t>(size) : count_of(rank);
}

std::size_t Operation::bytes() const { return std::max(in_count(), out_count()) * size_of(type); }

double Operation::bus_factor() const {
  const double others = static_cast<double>(size - 1) / size;
  if (kind == all_reduce) return 2 * others;
  return divides(kind) ? others : 1;
}

std::vector<std::size_t> Operation::counts() const {
  std::vector<std::size_t> all(static_cast<std::size_t>(size));
  for (int peer = 0; std::size_t& count : all) count = count_of(peer++);
  return all;
}

std::size_t Operation::offset_of(int peer) const {
  std::size_t offset = 0;
  for (int before = 0; before < peer; ++before) offset += count_of(before);
  return offset;
}

Operation Operation::seen_by(int other) const {
  Operation theirs = *this;
  theirs.rank = other;
  return theirs;
}

std::vector<Operation::Piece> Operation::pieces() const {
  if (is_among(kind, {reduce, gather, gather_v}) && rank != root) return {};
  const auto taken_from = [&](int source) {
    return divides_input(kind) ? seen_by(source).offset_of(rank) : 0;
  };
  if (!divides_output(kind)) {
    const int giver = kind == sendrecv ? previous() : root;
    return {{0, out_count(), reduces(kind) ? Piece::all_ranks : giver, taken_from(giver)}};
  }
  std::vector<Piece> all;
  all.reserve(static_cast<std::size_t>(size));
  for (int peer = 0; peer < size; ++peer)
    all.push_back({offset_of(peer), count_of(peer), peer, taken_from(peer)});
  return all;
}

}  // namespace bench
