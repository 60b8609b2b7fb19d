#pragma once

#include <memory>
#include <span>

#include "core/group_state.hpp"
#include "host/host_work.hpp"
#include "host/schedule_executor.hpp"
#include "host/stall_analysis.hpp"

namespace tutti::host {

/// One group's operations on host memory. Messages start at once; collectives run one after
/// another, each as a schedule of rounds.
class HostBackend final : public core::Backend, private TransportUser {
 public:
  HostBackend(core::GroupState& group, std::shared_ptr<Transport> transport, Topology topology);

  /// Asks for links to `peers` and does not wait for them.
  void request_links(std::span<const int> peers);

  void start(core::Lock& lock, core::WorkState& work) override;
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
  void prepare_to_sleep() override { executor_.stop_watching(); }
  void recheck() override;

  bool advance_collective();
  void on_mismatch(const Transfer& transfer);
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
  StallAnalysis stall_analysis_;
};

}  // namespace tutti::host
