#pragma once

#include <memory>
#include <span>

#include "core/group_state.hpp"
#include "host/host_work.hpp"
#include "host/resizing_collective.hpp"
#include "host/schedule_executor.hpp"
#include "host/stall_analysis.hpp"

namespace tutti::host {

/// One group's operations on host memory. Messages start at once; collectives run one after
/// another, each as a schedule of rounds.
class HostBackend final : public core::Backend, private TransportUser {
 public:
  HostBackend(core::GroupState& group, std::shared_ptr<Transport> transport, Topology topology,
              bool reproducible);

  /// Asks for links to `peers` and does not wait for them.
  void request_links(std::span<const int> peers);

  /// As `ScheduleExecutor::local`, but also null while a collective is pending. After an `adopt`,
  /// `start` must follow.
  [[nodiscard]] RegionCollective* idle_region() const noexcept {
    return collectives_.empty() ? executor_.local() : nullptr;
  }
  [[nodiscard]] ScheduleExecutor& executor() noexcept { return executor_; }

  void start(core::Lock& lock, core::WorkState& work) override;
  [[nodiscard]] core::Pollable* pollable() const override { return transport_.get(); }
  void plan_connect(core::WorkState& work, std::span<const int> peers, bool everyone) override;
  bool withdraw(core::WorkState& work) override;
  void explain(const core::WorkState& work, core::ErrorInfo& cause) const override;
  [[nodiscard]] bool waits_for_message(const core::WorkState& work,
                                       std::size_t call) const override;
  void give_up(core::WorkState& /*work*/) override {}  // `fail` leaves no work pending.
  void fail() override;
  void note_departure() override;
  void close() override;
  bool closed() override { return true; }

 private:
  void on_transfer_ended(Transfer& transfer) override;
  bool progress() override;
  void on_out_of_memory() override;
  void prepare_to_sleep() override { executor_.park(); }
  [[nodiscard]] bool was_woken() const override { return executor_.was_woken(); }
  bool shares_cpu(int cpu) override { return executor_.shares_cpu(cpu); }
  void recheck() override;

  bool advance_collective();
  /// `member` has made a call that differs from this rank's.
  void on_mismatch(core::WorkState& work, int member, const core::Signature& members_call,
                   const core::Signature& own_call);
  void start_messages(core::WorkState& work);
  void start_collectives(core::WorkState& work);
  void finish_part(core::WorkState& work);
  void stop(core::WorkState& work, const core::ErrorInfo& cause);
  void stop_transfers(core::WorkState& work);
  void fail_if_stuck(core::WorkState& work);

  core::GroupState& group_;
  std::shared_ptr<Transport> transport_;  ///< Null once the group has failed or closed.

  CollectiveQueue collectives_;
  ScheduleExecutor executor_;
  ResizingCollective resizing_;
  StallAnalysis stall_analysis_;
};

}  // namespace tutti::host
