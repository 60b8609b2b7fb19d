#pragma once

#include <tutti/tutti.hpp>

#include <functional>
#include <vector>

#include "calls.hpp"
#include "gpu.hpp"

namespace bench {

/// An operation with its buffers, on the group's GPU if it has one.
class Workload {
 public:
  struct Shape {
    bool in_place = false;
    std::size_t copies = 1;  ///< More than one make a batch.
    std::size_t skew = 0;    ///< Elements by which the buffers miss their alignment.
    bool wide = false;
  };

  /// The elements that a subject needs.
  static std::size_t room_for(const Operation& operation, const Shape& shape);

  /// `options` has what applies to a whole work. Without `room`, it allocates its own.
  Workload(tutti::Group group, const Operation& operation, const tutti::Options& options,
           const Shape& shape, tutti::Buffer room = {});
  Workload(const tutti::Group& group, const Operation& operation,
           const tutti::Options& options = {})
      : Workload(group, operation, options, Shape{}) {}
  Workload(const Workload&) = delete;
  Workload& operator=(const Workload&) = delete;

  [[nodiscard]] tutti::Work start() const {
    if (copies_.size() == 1) return start_call(group_, operation_, copies_.front(), lone_options_);
    return batch().start(options_);
  }
  [[nodiscard]] tutti::Batch batch() const;
  /// A raw call for each copy.
  [[nodiscard]] std::vector<RawNccl::Call> bind(RawNccl& raw) const;

  /// Writes new inputs, and poisons the outputs.
  void reset();
  [[nodiscard]] std::uint64_t count_wrong() const;

 private:
  void copy(void* to, const void* from, std::size_t bytes) const;

  tutti::Group group_;
  Operation operation_;
  tutti::Options options_;
  tutti::Options entry_options_;
  tutti::Options lone_options_;
  std::vector<std::size_t> counts_;
  tutti::Buffer room_;
  std::vector<Arguments> copies_;
  unsigned seed_ = 0;
};

}  // namespace bench
