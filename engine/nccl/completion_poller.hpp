#pragma once

#include <memory>

#include "nccl/device.hpp"

namespace tutti::nccl {

/// Queries the events of a group's launched works, and ends the works whose events have fired.
/// Needs the runtime's lock, and lets go of it around the queries.
class CompletionPoller {
 public:
  using Works = core::List<core::WorkState, core::InBackend>;

  explicit CompletionPoller(DeviceBackend& backend);

  /// The work counts as unretired from now until `retire`.
  void note_started() noexcept { ++unretired_; }
  void note_launched(core::WorkState& work) noexcept { launched_.push(work); }
  /// Looks at the oldest launched work.
  core::Activity poll(core::Lock& lock);
  /// The GPU has no more use for the work. Ends it, unless it has ended already.
  void retire(core::WorkState& work, const core::MaybeError& fault);
  /// Fails the group with an error of NCCL's. One that a peer may have caused first waits for the
  /// notice that names that peer.
  void report(core::WorkState& work, const Status& status);
  [[nodiscard]] core::ErrorInfo cause_of(const Status& status) const;
  void end_stream_waiters(core::WorkState& work, const core::ErrorInfo& cause);

  /// Oldest first.
  [[nodiscard]] const Works& launched() const noexcept { return launched_; }
  [[nodiscard]] std::size_t unretired() const noexcept { return unretired_; }
  [[nodiscard]] bool querying() const noexcept { return querying_; }
  /// The latest work on the GPU that `stream` has been made to wait for, or null.
  [[nodiscard]] core::WorkState* last_awaited_by(StreamHandle stream) const;
  /// Whether a work that is older than `wait` may have run before its event, and has not ended yet.
  [[nodiscard]] bool may_precede(const core::WorkState& wait) const;

 private:
  [[nodiscard]] core::WorkState& next_to_query() const;
  [[nodiscard]] bool may_succeed(const core::WorkState& work) const;
  /// The event of `last` has fired. Says whether any work could end.
  bool succeed_through(const core::WorkState& last);

  DeviceBackend& backend_;
  core::GroupState& group_;
  core::Runtime& runtime_;
  const std::shared_ptr<Device>& device_;
  Works launched_;
  std::size_t stride_ = 1;           ///< The next query goes to this one of them, from 1.
  std::uint64_t running_after_ = 0;  ///< Its oldest work ran on after this many waits had fired.
  std::size_t unretired_ = 0;
  bool querying_ = false;
  bool async_error_seen_ = false;  ///< NCCL has reported an error, so no event means success.
};

}  // namespace tutti::nccl
