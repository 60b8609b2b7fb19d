#include "tutti/torch/staging.hpp"

#include <ATen/MemoryOverlap.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/empty.h>

#include <algorithm>
#include <iterator>

#include "tutti/torch/errors.hpp"

namespace tutti::pytorch {
namespace {

/// Staging is not a part of the program's computation, so autograd must not see it.
using BelowAutograd = at::AutoDispatchBelowADInplaceOrView;

/// Whether its memory has its values in order.
bool is_flat(const at::Tensor& tensor) {
  return tensor.is_contiguous() && !tensor.is_conj() && !tensor.is_neg();
}

Buffer buffer_of(const at::Tensor& flat) {
  return {flat.data_ptr(), count_of(flat),
          data_type_for(flat.scalar_type()).value_or(DataType::uint8),
          flat.is_cpu() ? Memory::host : Memory::device};
}

void check_writable(const at::Tensor& tensor) {
  if (at::has_internal_overlap(tensor) == at::MemOverlap::Yes) {
    refuse(c10::str("an output of shape ", tensor.sizes(), " and strides ", tensor.strides(),
                    " has elements that share memory, as after expand(); pass a clone"));
  }
}

/// Calls `visit` with each tensor and its part of `flat`.
template <class Visit>
void for_each_part(at::TensorList tensors, const at::Tensor& flat, Visit visit) {
  std::int64_t offset = 0;
  for (const at::Tensor& tensor : tensors) {
    visit(tensor, flat.narrow(0, offset, tensor.numel()).view(tensor.sizes()));
    offset += tensor.numel();
  }
}

}  // namespace

std::optional<DataType> data_type_for(at::ScalarType type) noexcept {
  switch (type) {
    case at::kFloat: return DataType::float32;
    case at::kDouble: return DataType::float64;
    case at::kHalf: return DataType::float16;
    case at::kBFloat16: return DataType::bfloat16;
    case at::kFloat8_e4m3fn: return DataType::float8_e4m3;
    case at::kFloat8_e5m2: return DataType::float8_e5m2;
    case at::kComplexFloat: return DataType::complex64;
    case at::kComplexDouble: return DataType::complex128;
    case at::kBool: return DataType::boolean;
    case at::kChar: return DataType::int8;
    case at::kShort: return DataType::int16;
    case at::kInt: return DataType::int32;
    case at::kLong: return DataType::int64;
    case at::kByte: return DataType::uint8;
    case at::kUInt16: return DataType::uint16;
    case at::kUInt32: return DataType::uint32;
    case at::kUInt64: return DataType::uint64;
    default: return {};
  }
}

std::size_t count_of(const at::Tensor& tensor) noexcept {
  const auto count = static_cast<std::size_t>(tensor.numel());
  return data_type_for(tensor.scalar_type()) ? count : count * tensor.itemsize();
}

void Staging::use_device(c10::Device device) {
  if (!device.is_cpu() && !device.is_cuda())
    refuse(c10::str("a tensor is on ", device, "; move it to the CPU or to a CUDA GPU"));
  if (device_.value_or(device) != device) {
    refuse(c10::str("one call has tensors on ", this->device(), " and on ", device,
                    "; move them to one device"));
  }
  device_ = device;
}

void Staging::hold(const at::Tensor& tensor) {
  if (tensor.layout() != at::kStrided || tensor.is_nested() || tensor.is_quantized())
    refuse(c10::str("this call cannot take a ", tensor.toString(), "; pass a plain dense tensor"));
  use_device(tensor.device());
  held_.push_back(tensor);
}

at::Tensor Staging::make_room_for(at::TensorList tensors) {
  if (tensors.empty()) refuse("a list of tensors is empty; give one for each rank");
  std::int64_t count = 0;
  for (const at::Tensor& tensor : tensors) {
    hold(tensor);
    if (tensor.scalar_type() != tensors[0].scalar_type()) {
      refuse(c10::str("a list has tensors of ", tensors[0].scalar_type(), " and of ",
                      tensor.scalar_type(), "; convert them to one dtype"));
    }
    count += tensor.numel();
  }
  return held_.emplace_back(at::empty({count}, tensors[0].options()));
}

ConstBuffer Staging::input(const at::Tensor& tensor) {
  hold(tensor);
  return is_flat(tensor) ? buffer_of(tensor) : input(at::TensorList(tensor));
}

Buffer Staging::output(const at::Tensor& tensor) {
  hold(tensor);
  if (is_flat(tensor)) {
    add_result(tensor);
    return buffer_of(tensor);
  }
  Buffer staged = output(at::TensorList(tensor));
  const BelowAutograd guard;
  held_.back().view(tensor.sizes()).copy_(tensor);
  return staged;
}

Buffer Staging::in_place(const at::Tensor& tensor, bool is_written) {
  if (is_written) return output(tensor);
  add_result(tensor);
  input(tensor);
  return buffer_of(held_.back());
}

ConstBuffer Staging::input(at::TensorList tensors) {
  const BelowAutograd guard;
  const at::Tensor flat = make_room_for(tensors);
  for_each_part(tensors, flat,
                [](const at::Tensor& tensor, const at::Tensor& part) { part.copy_(tensor); });
  return buffer_of(flat);
}

Buffer Staging::output(at::TensorList tensors) {
  const BelowAutograd guard;
  const at::Tensor flat = make_room_for(tensors);
  for (const at::Tensor& tensor : tensors) {
    check_writable(tensor);
    add_result(tensor);
  }
  after([tensors = tensors.vec(), flat] {
    for_each_part(tensors, flat,
                  [](const at::Tensor& tensor, const at::Tensor& part) { tensor.copy_(part); });
  });
  return buffer_of(flat);
}

void Staging::merge(Staging other) {
  if (other.device_) use_device(*other.device_);
  std::ranges::move(other.held_, std::back_inserter(held_));
  std::ranges::move(other.results_, std::back_inserter(results_));
  std::ranges::move(other.steps_, std::back_inserter(steps_));
}

void Staging::write_back() {
  if (steps_.empty()) return;
  const BelowAutograd guard;
  for (const std::function<void()>& step : std::exchange(steps_, {})) step();
}

}  // namespace tutti::pytorch
