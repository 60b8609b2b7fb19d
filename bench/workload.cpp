#include "workload.hpp"

#include <algorithm>
#include <cstring>

#include "pattern.hpp"

namespace bench {
namespace {

/// Each buffer starts on a boundary of this many elements, but for the skew.
constexpr std::size_t alignment = 256;

std::size_t padded(std::size_t count, std::size_t skew) {
  return (count + skew + alignment - 1) / alignment * alignment;
}

tutti::Buffer allocate(const tutti::Group& group, std::size_t count, tutti::DataType type) {
  const std::size_t bytes = count * size_of(type);
  if (group.device() != tutti::no_gpu) {
    const std::shared_ptr<void> memory = allocate_on_gpu(bytes);
    return tutti::Buffer(memory.get(), count, type, tutti::Memory::device).owned_by(memory);
  }
  const auto memory = std::make_shared<std::vector<std::byte>>(bytes);
  return tutti::Buffer(memory->data(), count, type, tutti::Memory::host).owned_by(memory);
}

}  // namespace

std::size_t Workload::room_for(const Operation& operation, const Shape& shape) {
  const std::size_t in = padded(operation.in_count(), shape.skew);
  const std::size_t out = padded(operation.out_count(), shape.skew);
  return shape.copies * (shape.in_place ? std::max(in, out) : in + out);
}

Workload::Workload(tutti::Group group, const Operation& operation, const tutti::Options& options,
                   const Shape& shape, tutti::Buffer room)
    : group_(std::move(group)),
      operation_(operation),
      options_(options),
      entry_options_{
          .op = operation.op, .scale = static_cast<double>(operation.scale()), .wide = shape.wide},
      lone_options_(entry_options_),
      counts_(operation.counts()),
      room_(room.owner() ? std::move(room)
                         : allocate(group_, room_for(operation, shape), operation.type)) {
  lone_options_.after = options.after;
  lone_options_.on = options.on;
  lone_options_.timeout = options.timeout;
  const bool divides_in = divides_input(operation.kind);
  const bool divides_out = divides_output(operation.kind);
  std::size_t in = 0;
  std::size_t out = padded(operation.in_count(), shape.skew);
  if (shape.in_place) {
    in = divides_out && !divides_in ? operation.offset_of(operation.rank) : 0;
    out = divides_in && !divides_out ? operation.offset_of(operation.rank) : 0;
  }
  // The calls get no owner, as raw NCCL's do not. This one outlives them.
  const tutti::Buffer all = room_.owned_by(nullptr);
  for (std::size_t i = 0; i < shape.copies; ++i) {
    const std::size_t start = (i * (room_for(operation, shape) / shape.copies)) + shape.skew;
    copies_.push_back({all.part(start + in, operation.in_count()),
                       all.part(start + out, operation.out_count()),
                       {counts_}});
  }
}

tutti::Batch Workload::batch() const {
  tutti::Batch batch = group_.batch();
  for (const Arguments& each : copies_) add_call(batch, operation_, each, entry_options_);
  return batch;
}

std::vector<RawNccl::Call> Workload::bind(RawNccl& raw) const {
  std::vector<RawNccl::Call> calls;
  calls.reserve(copies_.size());
  for (const Arguments& each : copies_)
    calls.push_back(raw.bind(operation_, each.in.data(), each.out.data()));
  return calls;
}

void Workload::reset() {
  const std::size_t width = size_of(operation_.type);
  const std::vector<std::byte> spoilt(operation_.out_count() * width, poison);
  std::vector<std::byte> input(operation_.in_count() * width);
  fill_input(operation_, ++seed_, input);
  for (const Arguments& each : copies_) {
    copy(each.out.data(), spoilt.data(), spoilt.size());
    copy(const_cast<void*>(each.in.data()), input.data(), input.size());
  }
}

std::uint64_t Workload::count_wrong() const {
  std::vector<std::byte> output(operation_.out_count() * size_of(operation_.type));
  std::uint64_t wrong = 0;
  for (const Arguments& each : copies_) {
    copy(output.data(), each.out.data(), output.size());
    wrong += bench::count_wrong(operation_, seed_, output);
  }
  return wrong;
}

void Workload::copy(void* to, const void* from, std::size_t bytes) const {
  if (bytes == 0) return;
  group_.device() != tutti::no_gpu ? copy_with_gpu(to, from, bytes)
                                   : void(std::memcpy(to, from, bytes));
}

}  // namespace bench
