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

bool is_encoded(const NcclOp& step) { return step.encoding != Encoding::none; }

/// Otherwise the output has room for the encoded values, if there are any.
bool encodes_in_scratch(const NcclOp& step) {
  return is_encoded(step) && (step.kind != core::Kind::all_reduce ||
                              encoded(step.encoding, step.type).bytes() != size_of(step.type));
}

/// Frees its temporary memory in stream order, behind all that it has enqueued.
class StagedLaunch {
 public:
  StagedLaunch(Device& device, Communicator& communicator, StreamHandle stream)
      : device_(device), driver_(device.driver()), communicator_(communicator), stream_(stream) {}
  StagedLaunch(const StagedLaunch&) = delete;
  StagedLaunch& operator=(const StagedLaunch&) = delete;
  ~StagedLaunch() {
    for (std::byte* scratch : scratch_buffers_) driver_.free_async(scratch, stream_);
  }

  Status send_from_copy(const core::Call& call, std::span<NcclOp> steps) {
    const std::byte* const begin = call.in.data;
    const std::size_t bytes = call.in.count * size_of(call.type);
    if (const Status status = add_scratch(bytes); !status.ok()) return status;
    for (NcclOp& step : steps) {
      if (!std::less()(step.in, begin) && std::less()(step.in, begin + bytes)) {
        step.in = scratch_buffers_.back() + (step.in - begin);
        if (step.kind == core::Kind::send) step.is_registered = false;
      }
    }
    return driver_.copy_async(scratch_buffers_.back(), begin, bytes, stream_);
  }

  /// Each end of a message decides alone whether NCCL uses its memory in place, and it hangs unless
  /// both do. So none is given registered memory. `copy_back` must follow the launch.
  Status avoid_registered_memory(std::span<NcclOp> steps, int rank) {
    Status status;
    for (NcclOp& step : steps) {
      const std::size_t bytes = step.count * size_of(step.type);
      if (!step.is_registered || !core::is_message(step.kind) || step.peer == rank || bytes == 0)
        continue;
      if (status.ok()) status = add_scratch(bytes);
      if (!status.ok()) break;
      if (step.kind == core::Kind::send) {
        status =
            driver_.copy_async(scratch_buffers_.back(),
                               std::exchange(step.in, scratch_buffers_.back()), bytes, stream_);
      } else {
        received_.push_back(
            {scratch_buffers_.back(), {std::exchange(step.out, scratch_buffers_.back()), bytes}});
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

  /// Takes the steps that have an encoding out of `steps`, and enqueues them one after another.
  Status reduce_encoded(std::vector<NcclOp>& steps, const core::GroupInfo& group) {
    const auto column_bytes = [&](const NcclOp& step) {
      return rows_of(step, group) * encoded(step.encoding, step.type).bytes();
    };
    std::size_t most = 0;
    for (const NcclOp& step : steps) {
      if (encodes_in_scratch(step)) most = std::max(most, step.count * column_bytes(step));
    }
    Status status = most == 0 ? Status{} : add_scratch(std::min(most, max_encoded_bytes));
    for (const NcclOp& step : steps) {
      if (!is_encoded(step)) continue;
      const std::size_t part = max_encoded_bytes / column_bytes(step);
      for (std::size_t start = 0; start < step.count && status.ok(); start += part) {
        status = reduce_part(step, group, start, std::min(part, step.count - start));
      }
    }
    std::erase_if(steps, is_encoded);
    return status;
  }

 private:
  static std::size_t rows_of(const NcclOp& step, const core::GroupInfo& group) {
    return step.kind == core::Kind::reduce_scatter ? group.members.size() : 1;
  }

  Status add_scratch(std::size_t bytes) {
    std::byte* scratch = nullptr;
    const Status status = driver_.allocate_async(bytes, stream_, scratch);
    if (status.ok()) scratch_buffers_.push_back(scratch);
    return status;
  }

  Status reduce_part(const NcclOp& step, const core::GroupInfo& group, std::size_t start,
                     std::size_t count) {
    const std::size_t rows = rows_of(step, group);
    const std::size_t offset = start * size_of(step.type);
    const Encoded as = encoded(step.encoding, step.type);
    std::byte* const values =
        encodes_in_scratch(step) ? scratch_buffers_.back() : step.out + offset;
    std::byte* const result =
        values + (rows == 1 ? 0 : static_cast<std::size_t>(group.rank) * count * as.bytes());
    const bool sums = step.op == Op::premul_sum || step.encoding == Encoding::extended;
    NcclOp reduction{step.kind, as.type, sums ? Op::sum : step.op, step.peer,
                     values,    result,  count * as.count};
    reduction.is_copy = group.size() == 1;

    Conversion conversion{.encoding = step.encoding,
                          .encodes = true,
                          .type = step.type,
                          .op = step.op,
                          .from = step.in + offset,
                          .to = values,
                          .count = static_cast<std::uint32_t>(rows * count),
                          .columns = static_cast<std::uint32_t>(count),
                          .pitch = step.count,
                          .scale = static_cast<float>(step.scale),
                          .divisor = static_cast<std::uint32_t>(group.size())};
    Status status = device_.convert(conversion, stream_);
    if (status.ok()) status = communicator_.launch({&reduction, 1}, stream_);
    if (!status.ok() || step.out == nullptr) return status;
    conversion.encodes = false;
    conversion.from = result;
    conversion.to = step.out + offset;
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
  return own.is_registered || std::ranges::any_of(own.steps, encodes_in_scratch) ||
         std::ranges::any_of(work.calls, core::swaps_in_place);
}

Status enqueue(Device& device, Communicator& communicator, const core::WorkState& work,
               StreamHandle stream) {
  const std::vector<NcclOp>& plain = device_work(work).steps;
  if (!needs_scratch(work) && std::ranges::none_of(plain, is_encoded)) [[likely]]
    return communicator.launch(plain, stream);
  std::vector<NcclOp> steps = plain;
  StagedLaunch staged(device, communicator, stream);
  Status status = staged.reduce_encoded(steps, *work.group);
  for (const core::Call& call : work.calls) {
    if (status.ok() && core::swaps_in_place(call)) status = staged.send_from_copy(call, steps);
  }
  if (status.ok()) status = staged.avoid_registered_memory(steps, work.group->rank);
  if (status.ok()) status = communicator.launch(steps, stream);
  return status.ok() ? staged.copy_back() : status;
}

}  // namespace tutti::nccl
