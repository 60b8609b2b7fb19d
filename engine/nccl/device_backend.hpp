#pragma once

#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "core/group_state.hpp"
#include "nccl/communicator.hpp"
#include "nccl/device.hpp"
#include "nccl/device_validation.hpp"
#include "nccl/device_work.hpp"
#include "nccl/nccl_ops.hpp"

namespace tutti::nccl {

/// One group's operations on GPU memory. A work is prepared on its caller's thread, launched by
/// whoever the launch queue lets, and retired by whoever sees its event fire.
/// Needs the runtime's lock; what takes a Lock lets go of it around vendor calls.
class DeviceBackend final : public core::Backend {
 public:
  DeviceBackend(core::GroupState& group, std::shared_ptr<Device> device);

  /// These two start on a helper thread and wake the loop when they end. A failure fails the group.
  void make_id(const std::shared_ptr<UniqueId>& id);
  /// With rank 0's `key_digest`.
  void connect(const UniqueId& id, std::uint64_t key_digest);
  /// Of the key that NCCL has for its sockets, or 0. Known once `make_id` has ended.
  [[nodiscard]] std::uint64_t key_digest() const noexcept { return key_digest_; }
  [[nodiscard]] bool setting_up() const noexcept { return setting_up_; }

  void start(core::Lock& lock, core::WorkState& work) override;
  /// The work has the queue's turn.
  void launch(core::Lock& lock, core::WorkState& work);
  /// Ends `stream_waiter` once its `on` stream has been made to wait for `work`.
  void order_before(core::Lock& lock, core::WorkState& work, core::WorkState& stream_waiter);
  /// Looks at the oldest launched work.
  core::Activity poll(core::Lock& lock);
  /// Polls until no work is left. It blocks, and takes the lock itself.
  void watch_failed_works();
  [[nodiscard]] bool querying() const noexcept { return querying_; }
  [[nodiscard]] bool was_fenced_at(core::TimePoint time) const {
    return fence_ && fence_->spans(time);
  }

  /// The latest work on the GPU that `stream` has been made to wait for, or null.
  [[nodiscard]] core::WorkState* last_awaited_by(StreamHandle stream) const;
  /// Whether a work that is older than `wait` may have run before its event, and has not ended yet.
  [[nodiscard]] bool may_precede(const core::WorkState& wait) const;

  /// The graph that `stream` is capturing. Sets `fault` if there is none.
  std::shared_ptr<Graph> find_capture(core::Lock& lock, StreamHandle stream,
                                      core::MaybeError& fault);
  /// Gives a work whose value is a Replayable its calls, and submits it.
  void replay(core::Lock& lock, core::WorkState& work, Executable executable);
  /// Needs no lock.
  void destroy_plan_soon(std::shared_ptr<Graph> plan);
  /// A graph has been destroyed, which a closed group may have been waiting for.
  void resume_reclaim();

  /// Ends a pending task with a Buffer like `shape` of registered memory.
  void allocate(core::WorkState& work, const Buffer& shape);

  void plan_connect(core::WorkState& work, std::span<const int> peers, bool everyone) override;
  bool withdraw(core::WorkState& work) override;
  void explain(const core::WorkState& work, core::ErrorInfo& cause) const override;
  void give_up(core::WorkState& work) override;
  void note_failed(const core::WorkState& work) override;
  void let_go(core::Lock& lock, const core::WorkState& work) override;
  void fail() override;
  void note_departure() override;
  void close() override;
  bool closed() override { return reclaimed_; }

 private:
  /// Lets go of the lock to use the communicator or an event, which stay valid meanwhile.
  class UnlockedCall {
   public:
    UnlockedCall(DeviceBackend& backend, core::Lock& lock) : backend_(backend) {
      ++backend_.callers_;
      calls_.emplace(*backend_.device_, lock);
    }
    UnlockedCall(const UnlockedCall&) = delete;
    UnlockedCall& operator=(const UnlockedCall&) = delete;
    ~UnlockedCall() {
      calls_.reset();
      if (--backend_.callers_ == 0 && backend_.ending_) backend_.quiet_.notify_all();
    }

   private:
    DeviceBackend& backend_;
    std::optional<Device::UnlockedCall> calls_;
  };

  struct Region {
    const std::byte* end = nullptr;
    Registration registration = nullptr;
  };

  // device_launch.cpp
  void init_work(core::WorkState& work);
  [[nodiscard]] bool is_connected(const core::WorkState& work) const;
  /// Makes the checks that need CUDA. With `launched`, it issues the work too, so that the lock is
  /// let go only once.
  core::MaybeError validate_and_launch(core::Lock& lock, core::WorkState& work, Status* launched);
  void check_calls();
  void wait_in_queue(core::Lock& lock, core::WorkState& work);
  void reject(core::WorkState& work, const core::MaybeError& fault);
  void begin_launch(core::WorkState& work, StreamHandle stream);
  Status issue(core::WorkState& work);
  void end_launch(core::Lock& lock, core::WorkState& work, const Status& status);
  void note_launched(core::WorkState& work);
  void attach_stream_waiter(core::Lock& lock, core::WorkState& work,
                            core::WorkState& stream_waiter);

  // device_graphs.cpp
  static Graph& graph_of(const core::WorkState& replay) { return *replayable_of(replay).graph; }
  void turn_to_capture(core::WorkState& work, std::uint64_t id);
  void record(core::Lock& lock, core::WorkState& work);
  Status record_plan(const core::WorkState& work, Executable& executable);
  void start_companions(core::Lock& lock, core::WorkState& replay);
  void fail_graph_groups();
  void destroy_plan(core::Lock& lock, Graph& plan);

  // device_memory.cpp
  void provide(core::WorkState& work, const Buffer& shape);
  void free_buffer(std::byte* memory);
  void free_regions();
  /// In its steps and its calls. Says whether it has any.
  [[nodiscard]] bool mark_registered_memory(core::WorkState& work) const;
  /// Unless that has been done. No launch may be running.
  void deregister(core::Lock& lock, const std::byte* start);

  // device_backend.cpp
  [[nodiscard]] core::WorkState& next_to_query() const;
  [[nodiscard]] bool may_succeed(const core::WorkState& work) const;
  /// The event of `last` has fired. Says whether any work could end.
  bool succeed_through(const core::WorkState& last);
  void retire(core::WorkState& work, const core::MaybeError& fault);
  void report(core::WorkState& work, const Status& status);
  [[nodiscard]] core::ErrorInfo cause_of(const Status& status) const;
  void end_stream_waiters(core::WorkState& work, const core::ErrorInfo& cause);
  [[nodiscard]] const core::WorkState* oldest_work() const;

  // failure_propagation.cpp
  [[nodiscard]] bool is_upstream_of(const core::WorkState& other) const;
  /// Tells the device if a work that is being launched may use another group's result.
  void look_for_chain(const core::WorkState& work) const;
  [[nodiscard]] core::ErrorInfo upstream_failure(const core::WorkState& other) const;
  void propagate_failure() const;
  void inherit_failure(const core::WorkState& work);

  // device_lifecycle.cpp
  void set_up(const char* name, std::optional<std::uint64_t> key_digest,
              std::function<Status()> task);
  void begin_reclaim();
  void reclaim(bool failed);
  void destroy_plans(core::Lock& lock);
  void deregister_all(core::Lock& lock);
  void finalize(core::Lock& lock);
  void limit_finalize();
  void stop_kernels(core::Lock& lock);
  void abort(core::Lock& lock);

  core::GroupState& group_;
  core::Runtime& runtime_;
  std::shared_ptr<Device> device_;
  Communicator communicator_;
  StreamHandle stream_ = nullptr;
  std::uint64_t key_digest_ = 0;
  ConnectedPathCache connected_paths_;
  CheckedBuffers checked_;  ///< Needs no lock: a group takes one call at a time.

  core::List<core::WorkState, core::InBackend> launched_;
  std::size_t stride_ = 1;           ///< The next query goes to this one of them, from 1.
  std::uint64_t running_after_ = 0;  ///< Its oldest work ran on after this many waits had fired.
  std::size_t unretired_ = 0;
  int callers_ = 0;  ///< Threads in UnlockedCall.
  bool used_ = false;
  bool querying_ = false;
  bool async_error_seen_ = false;  ///< NCCL has reported an error, so no event means success.
  bool setting_up_ = false;
  bool ending_ = false;
  std::shared_ptr<core::Fence> fence_;  ///< Set before the helpers of a failed group start.
  bool held_by_graph_ = false;          ///< It has closed, and its reclaim has not begun.
  bool finalizing_ = false;
  bool aborted_ = false;
  bool reclaimed_ = false;
  std::condition_variable_any quiet_;  ///< `callers_` or `unretired_` has reached 0 while ending.

  std::vector<std::shared_ptr<Graph>> plans_;

  std::map<const std::byte*, Region> registered_;  ///< By their starts.
  std::mutex regions_mutex_;  ///< For these two, in place of the runtime's lock.
  std::vector<std::byte*> unwanted_regions_;
  bool freeing_regions_ = false;
};

inline DeviceBackend& device_backend(const core::GroupState& group) {
  return static_cast<DeviceBackend&>(*group.backend(Memory::device));
}

}  // namespace tutti::nccl
