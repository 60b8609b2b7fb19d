#pragma once

#include <tutti/buffer.hpp>
#include <tutti/options.hpp>

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace bench {

enum class Kind : std::uint8_t {
  all_reduce,
  broadcast,
  reduce,
  all_gather,
  reduce_scatter,
  all_to_all,
  gather,
  scatter,
  sendrecv,  ///< Around a ring.
  barrier,
  // The blocks of these are half and one and a half times the mean, in turn.
  all_gather_v,
  reduce_scatter_v,
  all_to_all_v,
  gather_v,
  scatter_v,
};

// By the names that nccl-tests gives them, where it has them.
const std::map<std::string, Kind>& kinds();
const std::vector<std::pair<std::string, tutti::DataType>>& types();
const std::vector<std::pair<std::string, tutti::Op>>& ops();

bool reduces(Kind kind);
bool has_root(Kind kind);
/// Whether that buffer has a block for each rank.
bool divides_input(Kind kind);
bool divides_output(Kind kind);

/// One operation at one size, as one rank sees it. Sizes and bandwidths follow nccl-tests.
struct Operation {
  /// Where a run of the output comes from.
  struct Piece {
    static constexpr int all_ranks = -1;

    std::size_t offset;
    std::size_t count;
    int source;
    std::size_t source_offset;
  };

  /// On float32, with at least one element in a block.
  static Operation of_floats(Kind kind, std::size_t bytes, int rank, int size);
  /// As nccl-tests does, it rounds the blocks of a divided buffer down to 16 bytes.
  void resize(std::size_t bytes);

  [[nodiscard]] std::size_t in_count() const { return whole_or_own(divides_input(kind)); }
  [[nodiscard]] std::size_t out_count() const { return whole_or_own(divides_output(kind)); }
  [[nodiscard]] std::size_t bytes() const;
  /// From algorithm bandwidth to bus bandwidth.
  [[nodiscard]] double bus_factor() const;
  [[nodiscard]] int next() const { return (rank + 1) % size; }
  [[nodiscard]] int previous() const { return (rank + size - 1) % size; }
  /// This rank's factor in a pre-multiplied sum.
  [[nodiscard]] int scale() const { return op == tutti::Op::premul_sum ? 1 + (rank % 2) : 1; }

  /// The blocks of this rank's divided buffer.
  [[nodiscard]] std::vector<std::size_t> counts() const;
  [[nodiscard]] std::size_t offset_of(int peer) const;
  /// None for a rank that gets no result.
  [[nodiscard]] std::vector<Piece> pieces() const;
  [[nodiscard]] Operation seen_by(int other) const;

  Kind kind{};
  int rank = 0;
  int size = 1;
  std::size_t block = 0;  ///< Elements from or for one rank, on average.
  tutti::DataType type = tutti::DataType::float32;
  tutti::Op op = tutti::Op::sum;
  int root = 0;

 private:
  [[nodiscard]] std::size_t count_of(int peer) const;
  [[nodiscard]] std::size_t whole_or_own(bool whole) const;
};

}  // namespace bench
