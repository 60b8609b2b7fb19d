#pragma once

#include <array>
#include <vector>

#include "core/group_state.hpp"
#include "host/algorithms/collective_program.hpp"
#include "host/region_setup.hpp"
#include "host/transport/transport.hpp"

namespace tutti::host {

/// Sends within these limits are written immediately, even inside the user's call. The peer gets
/// them sooner, and the caller is delayed only briefly.
inline constexpr std::size_t inline_bytes = Link::min_part_bytes;
inline constexpr std::size_t inline_messages = 16;

/// The header fields that all messages of a call share.
inline FrameHeader header_for(const core::GroupInfo& group, const core::Call& call) {
  return {.kind = call.kind,
          .data_type = call.type,
          .op = call.op,
          .tag = call.tag,
          .group = group.id,
          .root = static_cast<std::uint16_t>(core::is_collective(call.kind) ? call.peer : 0),
          .opaque_size = call.compared_size(),
          .number = call.number};
}

/// Runs one collective at a time. It turns the rounds of its program into sends and receives, and
/// waits for the steps of the group's Region. The group's first collective sets that region up.
class ScheduleExecutor {
 public:
  enum class Step : std::uint8_t { waiting, advanced, finished, mismatched };

  /// The executor requests turns and starts transfers on behalf of `client`.
  ScheduleExecutor(const core::GroupState& group, Transport& transport, TransportUser& client,
                   Topology topology, bool reproducible);

  [[nodiscard]] bool running() const noexcept { return running_; }
  Step begin(core::WorkState& work, const core::Call& call);
  /// Call this once for each turn that the executor has requested.
  Step step();
  void on_transfer_ended(const Transfer& transfer);
  /// Stops all use of the call's memory.
  void stop();
  /// Lets go of the region. No collective may be running, or begin later.
  void close() noexcept {
    region_ = nullptr;
    local_ = nullptr;
    setup_.close();
  }

  /// Null unless the whole group is in one region. While nothing is running, the caller may publish
  /// a call's only step there itself, and must then call `wake_peers`.
  [[nodiscard]] RegionCollective* local() const noexcept { return local_; }
  void wake_peers() {
    region_->wake_sleepers([&](std::uint64_t name) { transport_.doorbell().ring(name); });
  }
  /// Goes on with such a call, which is now `work`'s.
  void adopt(core::WorkState& work);

  /// If it waits for the region, gives up its turns until a peer wakes it.
  void park();
  [[nodiscard]] bool was_woken() const { return region_->was_woken(); }
  bool shares_cpu(int cpu) { return region_ != nullptr && region_->shares_cpu(cpu); }

  /// After a step has returned `mismatched`. Its rank is relative to the group.
  [[nodiscard]] Region::Mismatch mismatch() const;
  void add_open_transfers(std::vector<const Transfer*>& open) const;
  /// Adds the world ranks that it is waiting for in the region.
  void add_awaited_peers(std::vector<int>& peers) const;

 private:
  using Message = RoundBuilder::Message;
  struct Round {
    std::vector<Transfer> transfers;  ///< The transfers started in this round.
    std::size_t open = 0;             ///< How many transfers this round still waits for.
  };

  [[nodiscard]] bool waits_for_region() const noexcept {
    return running_ && region_ != nullptr && region_->is_waiting();
  }
  [[nodiscard]] int member_at(int local_rank) const {
    return topology_.rank_at({topology_.place_of(group_.rank).machine, local_rank});
  }
  bool next_round();
  Step proceed(bool more);
  Step poll_region();
  void start_round();
  Transfer& add_transfer(const Message& message);
  void copy_slice();

  const core::GroupState& group_;
  Transport& transport_;
  TransportUser& client_;
  const Topology topology_;
  FrameHeader header_;
  RoundBuilder rounds_;
  RegionSetup setup_;
  bool needs_setup_;
  RegionSetup::Task setting_up_;
  Region* region_ = nullptr;
  CollectiveProgram program_{rounds_};
  RegionCollective* local_ = nullptr;
  bool running_ = false;
  int idle_polls_ = 0;

  /// The last two rounds, since a send may outlast its round by one.
  std::array<Round, 2> recent_;
  std::size_t current_ = 0;
};

}  // namespace tutti::host
