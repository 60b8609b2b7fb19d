#pragma once

#include <cstddef>
#include <cstdint>

#include "core/work_state.hpp"

namespace tutti::core {

/// An engine's pending works, in call order, and their deadlines. Needs the runtime's lock.
class PendingWorks {
 public:
  /// Takes a reference to `work`, and gives it its sequence number and start time.
  void add(WorkState& work, TimePoint now) noexcept {
    detail::add_ref(work);
    works_.push(work);
    note_start(work, now);
    if (work.work_kind != WorkKind::wait) ++active_;
  }
  void note_start(WorkState& work, TimePoint now) noexcept {
    work.sequence = ++last_sequence_;
    work.started = last_start_ = now;
  }
  /// The caller takes over the reference from `add`. Returns true if this has ended `busy()`.
  [[nodiscard]] bool remove(WorkState& work) noexcept {
    works_.remove(work);
    return work.work_kind != WorkKind::wait && --active_ == 0;
  }

  [[nodiscard]] const List<WorkState, InRuntime>& list() const noexcept { return works_; }
  /// Whether anything but a `wait` work is pending.
  [[nodiscard]] bool busy() const noexcept { return active_ != 0; }
  /// The only pending work that is not a `wait`, if there is just one.
  [[nodiscard]] const WorkState* sole() const noexcept {
    if (active_ != 1) return nullptr;
    return works_.find([](const WorkState& work) { return work.work_kind != WorkKind::wait; });
  }
  [[nodiscard]] TimePoint last_start() const noexcept { return last_start_; }

  /// Returns true if this has moved `next_deadline()` earlier.
  [[nodiscard]] bool set_deadline(WorkState& work, TimePoint deadline) noexcept {
    work.deadline = deadline;
    if (deadline >= next_deadline_) return false;
    next_deadline_ = deadline;
    return true;
  }
  /// A lower bound on all deadlines. `refresh_next_deadline` makes it exact.
  [[nodiscard]] TimePoint next_deadline() const noexcept { return next_deadline_; }
  void refresh_next_deadline() noexcept;

  /// See the Runtime's functions of the same names.
  void expect_check_in(TimePoint when) noexcept { check_in_ = when; }
  void discount_pause(TimePoint now) noexcept;

 private:
  List<WorkState, InRuntime> works_;
  std::size_t active_ = 0;
  std::uint64_t last_sequence_ = 0;
  TimePoint next_deadline_ = never;
  TimePoint check_in_ = never;
  TimePoint last_start_;
};

}  // namespace tutti::core
