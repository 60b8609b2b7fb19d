#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>

namespace bench {

enum class Kind : std::uint8_t {
  all_reduce,
  broadcast,
  all_gather,
  reduce_scatter,
  all_to_all,
  sendrecv
};

const std::map<std::string, Kind>& kinds();

/// One operation at one size, on float32, out of place, as one rank sees it. Sizes and bandwidths
/// follow nccl-tests. A broadcast is from rank 0, in `out`; sendrecv goes around a ring.
struct Operation {
  Operation(Kind kind, std::size_t bytes, int rank, int size);

  [[nodiscard]] std::size_t in_count() const;
  [[nodiscard]] std::size_t out_count() const;
  [[nodiscard]] std::size_t bytes() const;
  /// From algorithm bandwidth to bus bandwidth.
  [[nodiscard]] double bus_factor() const;
  [[nodiscard]] int next() const { return (rank + 1) % size; }
  [[nodiscard]] int previous() const { return (rank + size - 1) % size; }

  /// Small whole numbers, so that sums are exact.
  static float input(int rank, std::size_t index) {
    return static_cast<float>(((index * 7) + (static_cast<std::size_t>(rank) * 13)) % 251);
  }
  [[nodiscard]] float expected(std::size_t index) const;

  Kind kind;
  int rank;
  int size;
  std::size_t block;  ///< Elements from or for one rank.
};

}  // namespace bench
