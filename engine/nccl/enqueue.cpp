#include "nccl/enqueue.hpp"

#include <algorithm>
#include <functional>
#include <utility>

#include "core/block_routing.hpp"
#include "nccl/composed_reductions.hpp"
#include "nccl/device_work.hpp"
#include "nccl/scratch.hpp"

namespace tutti::nccl {
namespace {

/// Moves the messages of a launch to temporary memory, where NCCL cannot take the caller's.
class StagedMessages {
 public:
  StagedMessages(Driver& driver, StreamHandle stream)
      : driver_(driver), stream_(stream), scratch_(driver, stream) {}

  Status send_from_copy(const core::Call& call, std::span<NcclOp> ops) {
    const std::byte* const begin = call.in.data;
    const std::size_t bytes = call.in.count * size_of(call.type);
    std::byte* copy = nullptr;
    if (const Status status = scratch_.add(bytes, copy); !status.ok()) return status;
    for (NcclOp& nccl_op : ops) {
      if (!std::less()(nccl_op.in, begin) && std::less()(nccl_op.in, begin + bytes)) {
        nccl_op.in = copy + (nccl_op.in - begin);
        if (nccl_op.kind == core::Kind::send) nccl_op.is_registered = false;
      }
    }
    return driver_.copy_async(copy, begin, bytes, stream_);
  }

  /// NCCL hangs if only one end of a message uses registered memory, and neither end knows about
  /// the other. `copy_back` must follow the launch.
  Status avoid_registered_memory(std::span<NcclOp> ops, int rank) {
    Status status;
    for (NcclOp& nccl_op : ops) {
      const std::size_t bytes = nccl_op.count * size_of(nccl_op.type);
      if (!nccl_op.is_registered || !core::is_message(nccl_op.kind) || nccl_op.peer == rank ||
          bytes == 0)
        continue;
      std::byte* copy = nullptr;
      if (status.ok()) status = scratch_.add(bytes, copy);
      if (!status.ok()) break;
      if (nccl_op.kind == core::Kind::send) {
        status = driver_.copy_async(copy, std::exchange(nccl_op.in, copy), bytes, stream_);
      } else {
        received_.push_back({copy, {std::exchange(nccl_op.out, copy), bytes}});
      }
    }
    return status;
  }

  Status copy_back() {
    Status status;
    for (const auto& [copy, target] : received_) {
      if (status.ok()) status = driver_.copy_async(target.data(), copy, target.size(), stream_);
    }
    return status;
  }

 private:
  Driver& driver_;
  StreamHandle stream_;
  Scratch scratch_;
  std::vector<std::pair<const std::byte*, std::span<std::byte>>> received_;
};

}  // namespace

bool needs_scratch(const core::WorkState& work) {
  const DeviceWork& own = device_work(work);
  return own.is_registered || std::ranges::any_of(own.ops, composes_in_scratch) ||
         std::ranges::any_of(work.calls, core::swaps_in_place);
}

bool is_plain(const core::WorkState& work) {
  const DeviceWork& own = device_work(work);
  return !own.is_registered && std::ranges::none_of(own.ops, is_composed) &&
         std::ranges::none_of(work.calls, core::swaps_in_place);
}

[[gnu::noinline]] Status enqueue(Device& device, Communicator& communicator,
                                 const core::WorkState& work, StreamHandle stream) {
  std::vector<NcclOp> ops = device_work(work).ops;
  Status status;
  for (const NcclOp& nccl_op : ops) {
    if (status.ok() && is_composed(nccl_op))
      status = enqueue_composed(device, communicator, *work.group, nccl_op, stream);
  }
  std::erase_if(ops, is_composed);
  StagedMessages staged(device.driver(), stream);
  for (const core::Call& call : work.calls) {
    if (status.ok() && core::swaps_in_place(call)) status = staged.send_from_copy(call, ops);
  }
  if (status.ok()) status = staged.avoid_registered_memory(ops, work.group->rank);
  if (status.ok()) status = communicator.launch(ops, stream);
  return status.ok() ? staged.copy_back() : status;
}

}  // namespace tutti::nccl
