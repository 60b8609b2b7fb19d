#pragma once

#include <array>
#include <vector>

#include "core/group_state.hpp"
#include "host/algorithms/schedule.hpp"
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
          .tag = core::is_message(call.kind) ? call.tag : call.peer,
          .group = group.id,
          .generation = group.generation,
          .number = call.number};
}

/// Runs one collective at a time, by turning the rounds of its schedule into sends and receives.
///
/// Small rounds through shared memory skip Transfer objects, which would cost more than the data.
/// Their sends are written immediately, and the executor watches the links until the expected
/// message is first in each. If another frame arrives, or nothing does for a while, it posts
/// ordinary receives.
class ScheduleExecutor {
 public:
  enum class Step : std::uint8_t { waiting, advanced, finished };

  /// The executor requests turns and starts transfers on behalf of `client`.
  ScheduleExecutor(const core::GroupInfo& group, Transport& transport, TransportUser& client,
                   Topology topology)
      : group_(group),
        transport_(transport),
        client_(client),
        rounds_(group.rank, group.size(), topology) {}

  [[nodiscard]] bool running() const noexcept { return static_cast<bool>(program_); }
  Step begin(core::WorkState& work, const core::Call& call);
  /// Call this once for each turn that the executor has requested.
  Step step();
  void on_transfer_ended(const Transfer& transfer);
  /// Posts the receives that it is watching for, if any.
  void stop_watching();
  /// Stops all use of the call's memory.
  void stop();

  void add_open_transfers(std::vector<const Transfer*>& open) const;
  /// Adds the world ranks whose messages it is watching for, without a posted receive.
  void add_watched_peers(std::vector<int>& peers) const;

 private:
  using Message = RoundBuilder::Message;
  struct Round {
    std::vector<Transfer> transfers;  ///< The transfers started in this round.
    std::size_t open = 0;             ///< How many transfers this round still waits for.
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

  /// The last two rounds, since a send may outlast its round by one.
  std::array<Round, 2> recent_;
  std::size_t current_ = 0;
  int peeks_left_ = 0;            ///< Nonzero while watching the links.
  std::vector<Channel*> peeked_;  ///< The channels that hold a message of this round.
};

}  // namespace tutti::host
