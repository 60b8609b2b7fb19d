#pragma once

#include <cstdint>
#include <utility>

#include "tutti/basic_work.hpp"
#include "tutti/options.hpp"
#include "tutti/results.hpp"

namespace tutti {

/// An operation on a group. The call that made it fixed its place in the group's order.
/// When it ends, its buffers are the caller's again, unless its Error says otherwise.
class [[nodiscard]] Work : public BasicWork<void> {
 public:
  Work() noexcept = default;

  /// Ends as soon as `stream` has been made to wait for this device operation.
  /// Being ordered is not success: await the work before you trust its result.
  Work ordered_before(Stream stream) const;

  /// What this work's first `recv` took. Meaningful once the work has succeeded.
  [[nodiscard]] Received received() const noexcept;

  /// Its place in its order, from 1, as errors and traces give it: among the group's collectives
  /// on that kind of memory, or the messages to or from that peer. A batch has its first call's.
  [[nodiscard]] std::uint64_t number() const noexcept;

  /// Whether tutti and the GPU have stopped using the buffers.
  [[nodiscard]] bool released() const noexcept;

 private:
  friend struct detail::Access;
  explicit Work(detail::WorkRef state) noexcept : BasicWork(std::move(state)) {}
};

}  // namespace tutti
