#include "nccl/enqueue.hpp"

#include <algorithm>
#include <functional>
#include <utility>

#include "core/routes.hpp"
#include "nccl/device_work.hpp"

namespace tutti::nccl {
namespace {

/// 32 MiB of `float`: enough for NCCL's full bandwidth.
constexpr std::size_t most_widened = std::size_t{8} << 20U;

/// Frees its temporary memory in stream order, behind all that it has enqueued.
class Detour {
 public:
  Detour(Device& device, Communicator& communicator, StreamHandle stream)
      : device_(device), driver_(device.driver()), communicator_(communicator), stream_(stream) {}
  Detour(const Detour&) = delete;
  Detour& operator=(const Detour&) = delete;
  ~Detour() {
    for (std::byte* room : rooms_) driver_.free_async(room, stream_);
  }

  Status send_from_copy(const core::Call& call, std::span<Step> steps) {
    const std::byte* const begin = call.in.data;
    const std::size_t bytes = call.in.count * size_of(call.type);
    if (const Status status = add_room(bytes); !status.ok()) return status;
    for (Step& step : steps) {
      if (!std::less()(step.in, begin) && std::less()(step.in, begin + bytes)) {
        step.in = rooms_.back() + (step.in - begin);
        if (step.kind == core::Kind::send) step.is_registered = false;
      }
    }
    return driver_.copy_async(rooms_.back(), begin, bytes, stream_);
  }

  /// Each end of a message decides alone whether NCCL uses its memory in place, and it hangs unless
  /// both do. So none is given registered memory. `copy_back` must follow the launch.
  Status avoid_registered_memory(std::span<Step> steps, int rank) {
    Status status;
    for (Step& step : steps) {
      const std::size_t bytes = step.count * size_of(step.type);
      if (!step.is_registered || !core::is_message(step.kind) || step.peer == rank || bytes == 0)
        continue;
      if (status.ok()) status = add_room(bytes);
      if (!status.ok()) break;
      if (step.kind == core::Kind::send) {
        status = driver_.copy_async(rooms_.back(), std::exchange(step.in, rooms_.back()), bytes,
                                    stream_);
      } else {
        received_.push_back({rooms_.back(), {std::exchange(step.out, rooms_.back()), bytes}});
      }
    }
    return status;
  }

  Status copy_back() {
    Status status;
    for (const auto& [room, target] : received_) {
      if (status.ok()) status = driver_.copy_async(target.data(), room, target.size(), stream_);
    }
    return status;
  }

  /// Takes the wide steps out of `steps`, and enqueues them one after another.
  Status reduce_wide(std::vector<Step>& steps, const core::GroupInfo& group) {
    std::size_t most = 0;
    for (const Step& step : steps) {
      if (step.wide) most = std::max(most, step.count * rows_of(step, group));
    }
    if (most == 0) return {};
    Status status = add_room(std::min(most, most_widened) * sizeof(float));
    for (const Step& step : steps) {
      const std::size_t part = most_widened / rows_of(step, group);
      for (std::size_t start = 0; step.wide && start < step.count && status.ok(); start += part) {
        status = reduce_part(step, group, start, std::min(part, step.count - start));
      }
    }
    std::erase_if(steps, [](const Step& step) { return step.wide; });
    return status;
  }

 private:
  static std::size_t rows_of(const Step& step, const core::GroupInfo& group) {
    return step.kind == core::Kind::reduce_scatter ? group.members.size() : 1;
  }

  Status add_room(std::size_t bytes) {
    std::byte* room = nullptr;
    const Status status = driver_.allocate_async(bytes, stream_, room);
    if (status.ok()) rooms_.push_back(room);
    return status;
  }

  Status reduce_part(const Step& step, const core::GroupInfo& group, std::size_t start,
                     std::size_t count) {
    const std::size_t rows = rows_of(step, group);
    const std::size_t offset = start * size_of(step.type);
    const auto columns = static_cast<std::uint32_t>(count);
    std::byte* const values = rooms_.back();
    std::byte* const result =
        values + (rows == 1 ? 0 : static_cast<std::size_t>(group.rank) * count * sizeof(float));
    const Op op = step.op == Op::premul_sum ? Op::sum : step.op;
    Step as_float{step.kind, DataType::float32, op, step.peer, values, result, count};
    as_float.is_copy = group.members.size() == 1;

    Status status = device_.convert({.widens = true,
                                     .type = step.type,
                                     .from = step.in + offset,
                                     .to = values,
                                     .count = static_cast<std::uint32_t>(rows * count),
                                     .columns = columns,
                                     .pitch = step.count,
                                     .scale = static_cast<float>(step.scale)},
                                    stream_);
    if (status.ok()) status = communicator_.launch({&as_float, 1}, stream_);
    if (!status.ok() || step.out == nullptr) return status;
    return device_.convert(
        {.type = step.type, .from = result, .to = step.out + offset, .count = columns}, stream_);
  }

  Device& device_;
  Driver& driver_;
  Communicator& communicator_;
  StreamHandle stream_;
  std::vector<std::byte*> rooms_;
  std::vector<std::pair<const std::byte*, std::span<std::byte>>> received_;
};

}  // namespace

bool needs_room(const core::WorkState& work) {
  return device_work(work).is_registered ||
         std::ranges::any_of(work.calls, [](const core::Call& call) {
           return call.wide || core::swaps_in_place(call);
         });
}

Status enqueue(Device& device, Communicator& communicator, const core::WorkState& work,
               StreamHandle stream) {
  std::vector<Step>& steps = device_work(work).steps;
  if (!needs_room(work)) [[likely]]
    return communicator.launch(steps, stream);
  Detour detour(device, communicator, stream);
  Status status = detour.reduce_wide(steps, *work.group);
  for (const core::Call& call : work.calls) {
    if (status.ok() && core::swaps_in_place(call)) status = detour.send_from_copy(call, steps);
  }
  if (status.ok()) status = detour.avoid_registered_memory(steps, work.group->rank);
  if (status.ok()) status = communicator.launch(steps, stream);
  return status.ok() ? detour.copy_back() : status;
}

}  // namespace tutti::nccl
