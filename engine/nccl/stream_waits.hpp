#pragma once

#include <map>

#include "core/backend.hpp"
#include "core/util/error_data.hpp"
#include "nccl/driver/driver.hpp"

namespace tutti::nccl {

class Device;

/// The works that wait for a caller's stream or event. It polls only the oldest wait of each stream
/// or event, and a bounded number of those at a time. Needs the runtime's lock, and lets go of it
/// around vendor calls.
class StreamWaits final : core::CompletionHook {
 public:
  explicit StreamWaits(Device& device) : device_(device) {}

  /// Takes a pending work that waits for `event`, or if that is null for its `on` stream.
  void start(core::Lock& lock, core::WorkState& work, Event event);
  /// An operation has failed, whose result `stream` was to use.
  void note_failed(StreamHandle stream, const core::WorkState& work);
  /// The engine is ending. Starts no more queries, and waits briefly for one in progress.
  void stop(core::Lock& lock);
  /// How many waits have seen their events fire.
  [[nodiscard]] std::uint64_t fired() const noexcept { return fired_; }
  core::Activity poll(core::Lock& lock) {
    return queues_.empty() ? core::Activity::idle : poll_queues(lock);
  }

 private:
  using WaitQueue = core::List<core::WorkState, core::InBackend>;

  struct Failure {
    Error error;
    std::string group;
    std::uint64_t sequence = 0;
  };

  /// The error for a wait behind a failure that the program has not been given, if there is one.
  [[nodiscard]] Error find_unseen(const core::WorkState& wait) const;
  /// Whether all that may have run before the wait's event is known to have succeeded or failed.
  bool is_settled(core::WorkState& wait);
  core::MaybeError mark_stream(core::Lock& lock, core::WorkState& work);
  core::Activity poll_queues(core::Lock& lock);
  /// Returns true if the work has ended.
  bool poll_wait(core::Lock& lock, core::WorkState& work);
  void on_complete(core::WorkState& work) override;
  [[nodiscard]] bool is_using(const core::WorkState& work) const override;

  Device& device_;
  std::map<const void*, WaitQueue> queues_;  ///< By stream or event.
  /// Failures that the program may not have seen yet, by stream and receipt.
  std::map<std::pair<StreamHandle, const core::Receipt*>, Failure> failures_;
  std::size_t sweep_at_ = 0;
  std::uint64_t fired_ = 0;
  const void* polled_last_ = nullptr;
  bool polling_ = false;
  bool stopped_ = false;
  const core::WorkState* queried_ = nullptr;  ///< The wait whose event is being queried.
};

}  // namespace tutti::nccl
