#pragma once

#include <cstddef>
#include <cstdint>
#include <stop_token>
#include <utility>

#include "tutti/basic_work.hpp"
#include "tutti/options.hpp"
#include "tutti/results.hpp"

namespace tutti {

/// An operation on a group. Its place in the group's call order is fixed when it is created. Once
/// it ends, its buffers may be reused, unless `Error::buffers_released()` is false.
class [[nodiscard]] Work : public BasicWork<void> {
 public:
  Work() noexcept = default;

  /// Makes `stream` wait for this device operation. The returned work completes once that wait is
  /// enqueued. It does not mean that the operation succeeded: await this work before trusting the
  /// data.
  Work ordered_before(Stream stream) const;

  using BasicWork::cancel_on;
  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): it keeps the handle a Work
  Work cancel_on(const std::stop_token& token) && {
    cancel_on(token);
    return std::move(*this);
  }

  /// Describes the message that one of this work's `recv` calls received; they count from 0. Its
  /// `peer` is -1 unless the work has succeeded and has such a call.
  [[nodiscard]] Received received(std::size_t index = 0) const noexcept;

  /// The work's sequence number, from 1, as shown in errors and traces. A collective is numbered
  /// among the group's collectives on that kind of memory, and a message among those to or from
  /// that peer. A batch has the number of its first operation.
  [[nodiscard]] std::uint64_t number() const noexcept;

  /// Whether tutti and the GPU have stopped using the buffers.
  [[nodiscard]] bool released() const noexcept;

 private:
  friend struct detail::Access;
  explicit Work(detail::WorkRef state) noexcept : BasicWork(std::move(state)) {}
};

}  // namespace tutti
