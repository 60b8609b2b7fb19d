#include "nccl/enqueue.hpp"

#include <algorithm>
#include <functional>
#include <utility>

#include "core/block_routing.hpp"
#include "nccl/device_work.hpp"

namespace tutti::nccl {
namespace {

/// Enough for NCCL's full bandwidth.
constexpr std::size_t max_encoded_bytes = std::size_t{32} << 20U;

bool is_encoded(const NcclOp& nccl_op) { return nccl_op.encoding != Encoding::none; }

/// Whether the encoded values need a scratch buffer, because the output cannot hold them.
bool encodes_in_scratch(const NcclOp& nccl_op) {
  return is_encoded(nccl_op) &&
         (nccl_op.kind != core::Kind::all_reduce ||
          encoded(nccl_op.encoding, nccl_op.type).bytes() != size_of(nccl_op.type));
}

/// A launch through scratch buffers. It frees them in stream order, after all that it has enqueued.
class StagedLaunch {
 public:
  StagedLaunch(Device& device, Communicator& communicator, StreamHandle stream)
      : device_(device), driver_(device.driver()), communicator_(communicator), stream_(stream) {}
  StagedLaunch(const StagedLaunch&) = delete;
  StagedLaunch& operator=(const StagedLaunch&) = delete;
  ~StagedLaunch() {
    for (std::byte* scratch : scratch_buffers_) driver_.free_async(scratch, stream_);
  }

  Status send_from_copy(const core::Call& call, std::span<NcclOp> ops) {
    const std::byte* const begin = call.in.data;
    const std::size_t bytes = call.in.count * size_of(call.type);
    if (const Status status = add_scratch(bytes); !status.ok()) return status;
    for (NcclOp& nccl_op : ops) {
      if (!std::less()(nccl_op.in, begin) && std::less()(nccl_op.in, begin + bytes)) {
        nccl_op.in = scratch_buffers_.back() + (nccl_op.in - begin);
        if (nccl_op.kind == core::Kind::send) nccl_op.is_registered = false;
      }
    }
    return driver_.copy_async(scratch_buffers_.back(), begin, bytes, stream_);
  }

  /// NCCL hangs if only one end of a message uses registered memory, and neither end knows about
  /// the other. So such messages go through scratch buffers. `copy_back` must follow the launch.
  Status avoid_registered_memory(std::span<NcclOp> ops, int rank) {
    Status status;
    for (NcclOp& nccl_op : ops) {
      const std::size_t bytes = nccl_op.count * size_of(nccl_op.type);
      if (!nccl_op.is_registered || !core::is_message(nccl_op.kind) || nccl_op.peer == rank ||
          bytes == 0)
        continue;
      if (status.ok()) status = add_scratch(bytes);
      if (!status.ok()) break;
      if (nccl_op.kind == core::Kind::send) {
        status =
            driver_.copy_async(scratch_buffers_.back(),
                               std::exchange(nccl_op.in, scratch_buffers_.back()), bytes, stream_);
      } else {
        received_.push_back({scratch_buffers_.back(),
                             {std::exchange(nccl_op.out, scratch_buffers_.back()), bytes}});
      }
    }
    return status;
  }

  Status copy_back() {
    Status status;
    for (const auto& [scratch, target] : received_) {
      if (status.ok()) status = driver_.copy_async(target.data(), scratch, target.size(), stream_);
    }
    return status;
  }

  /// Takes the operations that have an encoding out of `ops`, and enqueues them one after another.
  Status reduce_encoded(std::vector<NcclOp>& ops, const core::GroupInfo& group) {
    const auto column_bytes = [&](const NcclOp& nccl_op) {
      return rows_of(nccl_op, group) * encoded(nccl_op.encoding, nccl_op.type).bytes();
    };
    std::size_t max_bytes = 0;
    for (const NcclOp& nccl_op : ops) {
      if (encodes_in_scratch(nccl_op))
        max_bytes = std::max(max_bytes, nccl_op.count * column_bytes(nccl_op));
    }
    Status status = max_bytes == 0 ? Status{} : add_scratch(std::min(max_bytes, max_encoded_bytes));
    for (const NcclOp& nccl_op : ops) {
      if (!is_encoded(nccl_op)) continue;
      const std::size_t part = max_encoded_bytes / column_bytes(nccl_op);
      for (std::size_t start = 0; start < nccl_op.count && status.ok(); start += part) {
        status = reduce_part(nccl_op, group, start, std::min(part, nccl_op.count - start));
      }
    }
    std::erase_if(ops, is_encoded);
    return status;
  }

 private:
  static std::size_t rows_of(const NcclOp& nccl_op, const core::GroupInfo& group) {
    return nccl_op.kind == core::Kind::reduce_scatter ? group.members.size() : 1;
  }

  Status add_scratch(std::size_t bytes) {
    std::byte* scratch = nullptr;
    const Status status = driver_.allocate_async(bytes, stream_, scratch);
    if (status.ok()) scratch_buffers_.push_back(scratch);
    return status;
  }

  Status reduce_part(const NcclOp& nccl_op, const core::GroupInfo& group, std::size_t start,
                     std::size_t count) {
    const std::size_t rows = rows_of(nccl_op, group);
    const std::size_t offset = start * size_of(nccl_op.type);
    const Encoded as = encoded(nccl_op.encoding, nccl_op.type);
    std::byte* const values =
        encodes_in_scratch(nccl_op) ? scratch_buffers_.back() : nccl_op.out + offset;
    std::byte* const result =
        values + (rows == 1 ? 0 : static_cast<std::size_t>(group.rank) * count * as.bytes());
    const bool sums = nccl_op.op == Op::premul_sum || nccl_op.encoding == Encoding::extended;
    NcclOp reduction{nccl_op.kind,    as.type, sums ? Op::sum : nccl_op.op,
                     nccl_op.peer,    values,  result,
                     count * as.count};
    reduction.is_copy = group.size() == 1;

    Conversion conversion{.encoding = nccl_op.encoding,
                          .encodes = true,
                          .type = nccl_op.type,
                          .op = nccl_op.op,
                          .from = nccl_op.in + offset,
                          .to = values,
                          .count = static_cast<std::uint32_t>(rows * count),
                          .columns = static_cast<std::uint32_t>(count),
                          .pitch = nccl_op.count,
                          .scale = static_cast<float>(nccl_op.scale),
                          .divisor = static_cast<std::uint32_t>(group.size())};
    Status status = device_.convert(conversion, stream_);
    if (status.ok()) status = communicator_.launch({&reduction, 1}, stream_);
    if (!status.ok() || nccl_op.out == nullptr) return status;
    conversion.encodes = false;
    conversion.from = result;
    conversion.to = nccl_op.out + offset;
    conversion.count = conversion.columns;
    return device_.convert(conversion, stream_);
  }

  Device& device_;
  Driver& driver_;
  Communicator& communicator_;
  StreamHandle stream_;
  std::vector<std::byte*> scratch_buffers_;
  std::vector<std::pair<const std::byte*, std::span<std::byte>>> received_;
};

}  // namespace

bool needs_scratch(const core::WorkState& work) {
  const DeviceWork& own = device_work(work);
  return own.is_registered || std::ranges::any_of(own.ops, encodes_in_scratch) ||
         std::ranges::any_of(work.calls, core::swaps_in_place);
}

Status enqueue(Device& device, Communicator& communicator, const core::WorkState& work,
               StreamHandle stream) {
  const std::vector<NcclOp>& plain = device_work(work).ops;
  if (!needs_scratch(work) && std::ranges::none_of(plain, is_encoded)) [[likely]]
    return communicator.launch(plain, stream);
  std::vector<NcclOp> ops = plain;
  StagedLaunch staged(device, communicator, stream);
  Status status = staged.reduce_encoded(ops, *work.group);
  for (const core::Call& call : work.calls) {
    if (status.ok() && core::swaps_in_place(call)) status = staged.send_from_copy(call, ops);
  }
  if (status.ok()) status = staged.avoid_registered_memory(ops, work.group->rank);
  if (status.ok()) status = communicator.launch(ops, stream);
  return status.ok() ? staged.copy_back() : status;
}

}  // namespace tutti::nccl
