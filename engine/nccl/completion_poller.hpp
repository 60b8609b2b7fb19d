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
  /// Queries one event, and ends the works that it shows to have finished.
  core::Activity poll(core::Lock& lock);
  /// The GPU has no more use for the work. Ends it, unless it has ended already.
  void retire(core::WorkState& work, const core::MaybeError& fault);
  /// Fails the group with an NCCL error. If a peer may have caused it, this first allows time for
  /// the notice that names that peer.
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
  /// Ends the works up to `last`, whose event has fired. Returns true if any could end.
  bool succeed_through(const core::WorkState& last);

  DeviceBackend& backend_;
  core::GroupState& group_;
  core::Runtime& runtime_;
  const std::shared_ptr<Device>& device_;
  Works launched_;
  std::size_t stride_ = 1;  ///< The position in `launched_` of the next query, from 1.
  /// `StreamWaits::fired` when the oldest work was last seen to be still running.
  std::uint64_t waits_fired_while_running_ = 0;
  std::size_t unretired_ = 0;
  bool querying_ = false;
  bool async_error_seen_ = false;  ///< After an NCCL error, a fired event does not mean success.
};

}  // namespace tutti::nccl
