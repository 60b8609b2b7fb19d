#include "nccl/composed_reductions.hpp"

#include <algorithm>

#include "nccl/nccl_ops.hpp"
#include "nccl/scratch.hpp"

namespace tutti::nccl {
namespace {

using core::Kind;

/// Enough for NCCL's full bandwidth.
constexpr std::size_t max_scratch_bytes = std::size_t{32} << 20U;

class Composer {
 public:
  Composer(Device& device, Communicator& communicator, const core::GroupInfo& group,
           StreamHandle stream)
      : device_(device), communicator_(communicator), group_(group), stream_(stream) {}

  Status enqueue(const NcclOp& whole) {
    if (whole.encoding == Encoding::gathered)
      return in_parts(whole, group_.members.size() * size_of(whole.type), &Composer::gather_part);
    if (core::is_scan(whole.kind))
      return in_parts(whole, 2 * size_of(whole.type), &Composer::scan_part);
    return enqueue_encoded(whole);
  }

 private:
  /// Takes the whole operation, a range of its elements, and the temporary memory.
  using Part = Status (Composer::*)(const NcclOp&, core::Block, std::byte*);

  /// `column_bytes` is the temporary memory that one element of the output takes.
  Status in_parts(const NcclOp& whole, std::size_t column_bytes, Part enqueue_part) {
    const std::size_t most = std::max<std::size_t>(max_scratch_bytes / column_bytes, 1);
    Scratch scratch(device_.driver(), stream_);
    std::byte* room = nullptr;
    Status status;
    if (composes_in_scratch(whole))
      status = scratch.add(std::min(most, whole.count) * column_bytes, room);
    for (std::size_t start = 0; start < whole.count && status.ok(); start += most)
      status = (this->*enqueue_part)(whole, {start, std::min(most, whole.count - start)}, room);
    return status;
  }

  Status launch(NcclOp nccl_op) {
    nccl_op.is_copy = group_.size() == 1 && nccl_op.op != Op::premul_sum;
    return communicator_.launch({&nccl_op, 1}, stream_);
  }
  Status copy(std::byte* to, const std::byte* from, std::size_t bytes) {
    return device_.driver().copy_async(to, from, bytes, stream_);
  }
  Status fold(const NcclOp& whole, const std::byte* from, int rows, std::byte* to,
              std::size_t count) {
    return device_.fold({whole.type, whole.op, from, to, static_cast<std::uint32_t>(count),
                         static_cast<std::uint32_t>(rows)},
                        stream_);
  }

  [[nodiscard]] std::size_t blocks_of(const NcclOp& whole) const {
    return whole.kind == Kind::reduce_scatter ? group_.members.size() : 1;
  }
  /// How many ranks, from the first on, the result of rank `rank` covers.
  [[nodiscard]] int operands_for(const NcclOp& whole, int rank) const {
    if (!core::is_scan(whole.kind)) return group_.size();
    return whole.kind == Kind::scan ? rank + 1 : rank;
  }

  Status enqueue_encoded(const NcclOp& whole) {
    return in_parts(whole, blocks_of(whole) * encoded(whole.encoding, whole.type).bytes(),
                    &Composer::encode_part);
  }

  Status encode_part(const NcclOp& whole, core::Block part, std::byte* room) {
    const std::size_t rows = blocks_of(whole);
    const std::size_t offset = part.offset * size_of(whole.type);
    const Encoded as = encoded(whole.encoding, whole.type);
    std::byte* const values = room != nullptr ? room : whole.out + offset;
    std::byte* const result =
        values + (rows == 1 ? 0 : static_cast<std::size_t>(group_.rank) * part.count * as.bytes());
    const bool divides = whole.encoding == Encoding::extended && whole.op == Op::avg;
    const bool scales = whole.encoding == Encoding::widened && whole.op == Op::premul_sum;
    Conversion conversion{.encoding = whole.encoding,
                          .encodes = true,
                          .type = whole.type,
                          .op = whole.op,
                          .from = whole.in + offset,
                          .to = values,
                          .count = static_cast<std::uint32_t>(rows * part.count),
                          .columns = static_cast<std::uint32_t>(part.count),
                          .pitch = whole.count,
                          .scale = static_cast<float>(whole.scale),
                          .divisor = divides ? static_cast<std::uint32_t>(group_.size()) : 1};
    Status status = device_.convert(conversion, stream_);
    if (status.ok()) {
      status = launch({whole.kind, as.type, divides || scales ? Op::sum : whole.op, whole.peer,
                       values, result, part.count * as.count, whole.scale});
    }
    if (!status.ok() || whole.out == nullptr) return status;
    conversion.encodes = false;
    conversion.from = result;
    conversion.to = whole.out + offset;
    conversion.count = conversion.columns;
    return device_.convert(conversion, stream_);
  }

  // Every rank gets all operands, and folds those that it needs.
  Status gather_part(const NcclOp& whole, core::Block part, std::byte* room) {
    const std::size_t width = size_of(whole.type);
    const std::size_t bytes = part.count * width;
    const auto rank = static_cast<std::size_t>(group_.rank);
    std::byte* const own_row = room + (rank * bytes);
    Status status;
    for (std::size_t block = 0; block < blocks_of(whole) && status.ok(); ++block) {
      status = copy(own_row, whole.in + (((block * whole.count) + part.offset) * width), bytes);
      if (status.ok())
        status = launch({Kind::all_gather, DataType::uint8, {}, 0, own_row, room, bytes});
      if (status.ok() && whole.out != nullptr && (blocks_of(whole) == 1 || block == rank)) {
        status = fold(whole, room, operands_for(whole, group_.rank),
                      whole.out + (part.offset * width), part.count);
      }
    }
    return status;
  }

  // A reduce to each rank, in which the ranks after it give the identity. It starts with the last,
  // so that a result can replace its rank's operand.
  Status scan_part(const NcclOp& whole, core::Block part, std::byte* room) {
    const std::size_t offset = part.offset * size_of(whole.type);
    const std::size_t bytes = part.count * size_of(whole.type);
    std::byte* const identity = room + bytes;
    Status status = copy(room, whole.in + offset, bytes);
    if (status.ok()) status = fold(whole, nullptr, 0, identity, part.count);
    for (int root = group_.size() - 1; root >= 0 && operands_for(whole, root) != 0; --root) {
      NcclOp reduce{Kind::reduce,
                    whole.type,
                    whole.op,
                    root,
                    group_.rank < operands_for(whole, root) ? room : identity,
                    root == group_.rank ? room : nullptr,
                    part.count,
                    1,
                    whole.encoding};
      use_nccl_type(reduce);
      if (status.ok()) status = is_composed(reduce) ? enqueue_encoded(reduce) : launch(reduce);
    }
    if (!status.ok()) return status;
    return copy(whole.out + offset, operands_for(whole, group_.rank) != 0 ? room : identity, bytes);
  }

  Device& device_;
  Communicator& communicator_;
  const core::GroupInfo& group_;
  StreamHandle stream_;
};

}  // namespace

Status enqueue_composed(Device& device, Communicator& communicator, const core::GroupInfo& group,
                        const NcclOp& nccl_op, StreamHandle stream) {
  return Composer(device, communicator, group, stream).enqueue(nccl_op);
}

}  // namespace tutti::nccl
