#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <optional>
#include <vector>

#include "tutti/buffer.hpp"

namespace tutti::pytorch {

/// Turns the tensors of a call into buffers, and keeps them alive. A tensor that is not contiguous,
/// and a list of tensors, travel in a contiguous copy.
class Staging {
 public:
  ConstBuffer input(const at::Tensor& tensor);
  /// The buffer starts with the tensor's values.
  Buffer output(const at::Tensor& tensor);
  /// For a collective with a root, which takes one buffer but may only read it on this rank.
  Buffer in_place(const at::Tensor& tensor, bool is_written);
  /// These two put the tensors one after another, and the first fills the buffer with them.
  ConstBuffer input(at::TensorList tensors);
  Buffer output(at::TensorList tensors);

  /// Makes `tensor` one of the call's results, although tutti does not write to it.
  void add_result(const at::Tensor& tensor) { results_.push_back(tensor); }
  /// Adds a step to `write_back`.
  void after(std::function<void()> step) { steps_.push_back(std::move(step)); }
  void merge(Staging other);

  /// Copies the staged outputs to their tensors. On a GPU it uses the current stream.
  void write_back();
  [[nodiscard]] bool has_steps() const noexcept { return !steps_.empty(); }
  [[nodiscard]] c10::Device device() const noexcept { return device_.value_or(at::kCPU); }
  [[nodiscard]] const std::vector<at::Tensor>& held() const noexcept { return held_; }
  std::vector<at::Tensor> take_results() noexcept { return std::exchange(results_, {}); }

 private:
  void use_device(c10::Device device);
  /// Checks a tensor and keeps it.
  void hold(const at::Tensor& tensor);
  at::Tensor make_room_for(at::TensorList tensors);

  std::optional<c10::Device> device_;
  std::vector<at::Tensor> held_;
  std::vector<at::Tensor> results_;
  std::vector<std::function<void()>> steps_;
};

/// The DataType with the same arithmetic, if there is one. Other types travel as bytes.
std::optional<DataType> data_type_for(at::ScalarType type) noexcept;

/// How many elements of its buffer a tensor takes.
std::size_t count_of(const at::Tensor& tensor) noexcept;

}  // namespace tutti::pytorch
