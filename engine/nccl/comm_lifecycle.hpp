#pragma once

#include <condition_variable>
#include <functional>
#include <memory>
#include <optional>

#include "nccl/communicator.hpp"
#include "nccl/device.hpp"

namespace tutti::nccl {

/// Sets a group's communicator up and takes it down. Every call to NCCL runs on a thread of the
/// blocking pool. Needs the runtime's lock.
class CommLifecycle {
 public:
  /// Lets go of the lock to use the communicator or an event, which stay valid meanwhile.
  class UnlockedCall {
   public:
    UnlockedCall(CommLifecycle& lifecycle, core::Lock& lock)
        : caller_(lifecycle), device_call_(*lifecycle.device_, lock) {}

   private:
    struct Caller {
      explicit Caller(CommLifecycle& lifecycle) : lifecycle(lifecycle) { ++lifecycle.callers_; }
      Caller(const Caller&) = delete;
      Caller& operator=(const Caller&) = delete;
      ~Caller() {
        if (--lifecycle.callers_ == 0) lifecycle.note_quiet();
      }
      CommLifecycle& lifecycle;
    };

    Caller caller_;
    Device::UnlockedCall device_call_;
  };

  explicit CommLifecycle(DeviceBackend& backend);

  /// These two run on the blocking pool, and wake the loop when they end. An error fails the group.
  void make_id(const std::shared_ptr<UniqueId>& id);
  /// `key_digest` is rank 0's. The group fails if this rank's differs.
  void connect(const UniqueId& id, std::uint64_t key_digest);
  /// The digest of NCCL's socket encryption key, or 0. Known once `make_id` has ended.
  [[nodiscard]] std::uint64_t key_digest() const noexcept { return key_digest_; }
  [[nodiscard]] bool setting_up() const noexcept { return setting_up_; }

  [[nodiscard]] Communicator& communicator() noexcept { return communicator_; }
  /// The group's own stream, for `after` works.
  [[nodiscard]] StreamHandle stream() const noexcept { return stream_; }
  /// A work has been started, so other ranks may see this one's kernels.
  void note_used();

  /// The group has closed. The teardown starts once no graph of the caller's holds the group.
  void close();
  /// Call when a graph has been destroyed. Starts a teardown that was waiting for that graph.
  void resume_reclaim();
  /// Starts the teardown now: an abort if the group has failed, and otherwise a finalize.
  void begin_reclaim();
  /// Polls until no work is left. It blocks, and takes the lock itself.
  void watch_failed_works();
  /// The last work has been retired, or the last UnlockedCall has ended.
  void note_quiet() {
    if (ending()) quiet_.notify_all();
  }
  /// Lets go of the lock until the next such event, or for `length` at most.
  void wait(core::Lock& lock, core::Duration length) {
    lock.wait(quiet_, core::Clock::now() + length);
  }

  [[nodiscard]] bool ending() const noexcept { return state_ >= State::ending; }
  [[nodiscard]] bool released() const noexcept { return state_ >= State::released; }
  [[nodiscard]] bool reclaimed() const noexcept { return state_ == State::reclaimed; }
  /// Whether at `time` the abort was waiting for other ranks' leases to expire.
  [[nodiscard]] bool was_fenced_at(core::TimePoint time) const {
    return fence_ && fence_->spans(time);
  }

 private:
  enum class State : std::uint8_t {
    open,
    held_by_graph,  ///< The group has closed, but a live graph still has its calls.
    ending,
    finalizing,
    released,   ///< The communicator has been destroyed or aborted.
    reclaimed,  ///< Everything else has been freed too.
  };

  void set_up(const char* name, std::optional<std::uint64_t> key_digest,
              std::function<Status()> task);
  void reclaim(bool failed);
  void finalize(core::Lock& lock);
  void limit_finalize();
  void stop_kernels(core::Lock& lock);
  void abort(core::Lock& lock);
  void await_callers(core::Lock& lock);

  DeviceBackend& backend_;
  core::GroupState& group_;
  core::Runtime& runtime_;
  const std::shared_ptr<Device>& device_;
  Communicator communicator_;
  StreamHandle stream_ = nullptr;
  std::uint64_t key_digest_ = 0;
  State state_ = State::open;
  bool setting_up_ = false;  ///< A thread is in the set-up, which may go on after a failure.
  bool used_ = false;
  int callers_ = 0;                     ///< Threads in UnlockedCall.
  std::shared_ptr<core::Fence> fence_;  ///< Set before the teardown of a failed group starts.
  std::condition_variable_any quiet_;
};

}  // namespace tutti::nccl
