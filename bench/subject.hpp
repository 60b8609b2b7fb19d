#pragma once

#include <tutti/tutti.hpp>

#include <algorithm>
#include <memory>
#include <vector>

#include "calls.hpp"
#include "gpu.hpp"
#include "operation.hpp"

namespace bench {

/// An operation with its buffers, on the group's GPU if it has one.
class Subject {
 public:
  Subject(tutti::Group group, const Operation& operation, const tutti::Options& options)
      : group_(std::move(group)),
        operation_(operation),
        options_(options),
        in_(allocate(operation.in_count())),
        out_(allocate(operation.out_count())) {}

  [[nodiscard]] tutti::Work start() const {
    const tutti::Memory memory = on_gpu() ? tutti::Memory::device : tutti::Memory::host;
    const tutti::ConstBuffer in(in_.get(), operation_.in_count(), tutti::DataType::float32, memory);
    const tutti::Buffer out(out_.get(), operation_.out_count(), tutti::DataType::float32, memory);
    return start_call(group_, operation_, in, out, options_);
  }
  void start_on(RawNccl& raw) const { raw.enqueue(operation_, in_.get(), out_.get()); }

  /// Writes the inputs, and poisons the outputs.
  void reset() const {
    std::vector<float> values(operation_.in_count());
    for (std::size_t i = 0; i < values.size(); ++i) values[i] = Operation::input(group_.rank(), i);
    copy(in_.get(), values.data(), values.size());
    if (operation_.kind != Kind::broadcast || group_.rank() != 0)
      values.assign(operation_.out_count(), -1);
    copy(out_.get(), values.data(), values.size());
  }

  [[nodiscard]] std::uint64_t count_wrong() const {
    std::vector<float> values(operation_.out_count());
    copy(values.data(), out_.get(), values.size());
    std::uint64_t wrong = 0;
    for (std::size_t i = 0; i < values.size(); ++i)
      wrong += values[i] == operation_.expected(i) ? 0U : 1U;
    return wrong;
  }

 private:
  [[nodiscard]] bool on_gpu() const { return group_.device() != tutti::no_gpu; }

  [[nodiscard]] std::shared_ptr<float> allocate(std::size_t count) const {
    if (on_gpu()) return allocate_on_gpu(count);
    const auto values = std::make_shared<std::vector<float>>(count);
    return {values, values->data()};
  }

  void copy(float* to, const float* from, std::size_t count) const {
    on_gpu() ? copy_floats(to, from, count) : void(std::copy_n(from, count, to));
  }

  tutti::Group group_;
  Operation operation_;
  tutti::Options options_;
  std::shared_ptr<float> in_;
  std::shared_ptr<float> out_;
};

}  // namespace bench
