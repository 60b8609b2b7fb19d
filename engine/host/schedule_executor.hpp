#pragma once

#include <array>
#include <vector>

#include "core/group_state.hpp"
#include "host/algorithms/schedule.hpp"
#include "host/transport/transport.hpp"

namespace tutti::host {

/// Up to these limits, sends leave at once, within the call if need be. The peer then has them
/// sooner, and the caller is not held up for long.
inline constexpr std::size_t inline_bytes = Link::min_part_bytes;
inline constexpr std::size_t inline_messages = 16;

/// What a call's messages have in common.
inline FrameHeader header_for(const core::GroupInfo& group, const core::Call& call) {
  return {.kind = call.kind,
          .data_type = call.type,
          .op = call.op,
          .tag = core::is_message(call.kind) ? call.tag : call.peer,
          .group = group.id,
          .generation = group.generation,
          .number = call.number};
}

/// Runs one collective at a time: it turns its schedule's rounds into traffic.
///
/// A small round through shared memory needs no transfers, which would cost more than the traffic.
/// Its sends are written at once, and it watches the links until each holds just the message that
/// it expects. If anything else comes, or nothing for a while, it posts its receives after all.
class ScheduleExecutor {
 public:
  enum class Step : std::uint8_t { waiting, advanced, finished };

  /// It asks the transport for `client`'s turns, and names that in its transfers.
  ScheduleExecutor(const core::GroupInfo& group, Transport& transport, TransportUser& client,
                   Topology topology)
      : group_(group),
        transport_(transport),
        client_(client),
        rounds_(group.rank, group.size(), topology) {}

  [[nodiscard]] bool running() const noexcept { return static_cast<bool>(program_); }
  Step begin(core::WorkState& work, const core::Call& call);
  /// For each turn that it has asked for.
  Step step();
  void on_transfer_ended(const Transfer& transfer);
  /// Posts the receives that it is watching for, if any.
  void stop_watching();
  /// Stops all use of the call's memory.
  void stop();

  void add_open_transfers(std::vector<const Transfer*>& open) const;
  /// Adds the world ranks that it waits for with no transfer.
  void add_watched_peers(std::vector<int>& peers) const;

 private:
  using Message = RoundBuilder::Message;
  struct Round {
    std::vector<Transfer> transfers;  ///< That it has started.
    std::size_t open = 0;             ///< That it waits for.
  };

  Step proceed(bool more);
  void start_round();
  bool send_at_once(const Message& send);
  [[nodiscard]] bool can_watch() const;
  Step peek();
  Transfer& add_transfer(const Message& message);
  void post_receives();
  void copy_slice();
  [[nodiscard]] Channel& channel_of(const Message& message) const;
  [[nodiscard]] FrameHeader header_of(const Message& message) const;

  const core::GroupInfo& group_;
  Transport& transport_;
  TransportUser& client_;
  FrameHeader header_;
  RoundBuilder rounds_;
  CollectiveProgram program_;

  std::array<Round, 2> recent_;  ///< They take turns, since a send may outlast its round by one.
  std::size_t current_ = 0;
  int peeks_left_ = 0;            ///< Not 0 while it watches.
  std::vector<Channel*> peeked_;  ///< Those that hold a message of the round.
};

}  // namespace tutti::host
