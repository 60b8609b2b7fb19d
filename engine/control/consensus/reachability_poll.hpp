#pragma once

#include <compare>
#include <map>
#include <optional>
#include <vector>

#include "control/consensus/cut_detection.hpp"
#include "control/consensus/link_monitor.hpp"

namespace tutti::control {

/// Finds out which ranks can still talk to each other, and what alerts they have. It has no I/O and
/// no clock of its own.
///
/// A rank with an urgent alert starts a poll, which is an echo wave: it floods the working links,
/// and the answers are summed on the way back. Of polls that start together, the highest finishes.
/// So a rank handles a few messages for each link, however many ranks have alerts.
class ReachabilityPoll {
 public:
  ReachabilityPoll(Port& port, const LinkMonitor& monitor) : port_(port), monitor_(monitor) {}

  void on_frame(LinkId link, Frame frame, core::TimePoint now);
  /// Call it after any frame or change of the monitor, and at `next_tick`. Returns the result of a
  /// poll that this rank has started, once that is complete.
  std::optional<PollResult> tick(core::TimePoint now);
  [[nodiscard]] core::TimePoint next_tick() const;

 private:
  struct Id {
    std::uint32_t number = 0;
    std::int32_t initiator = 0;
    auto operator<=>(const Id&) const = default;
  };
  struct Message {
    FrameKind kind = FrameKind::poll;
    Id id{};
    bool is_answer = false;
    PollResult result{};

    friend void fields(auto& wire, Message& m) {
      wire(m.kind, m.id.number, m.id.initiator, m.is_answer);
      if (m.is_answer) wire(m.result);
    }
  };
  struct EchoRound {
    std::optional<LinkId> parent;  ///< None at the initiator.
    std::vector<LinkId> awaited{};
    PollResult result{};
  };

  void join(Id id, std::optional<LinkId> parent, core::TimePoint now);
  void finish(Id id, EchoRound& wave, core::TimePoint now);
  void answer(LinkId link, Id id, PollResult result);

  Port& port_;
  const LinkMonitor& monitor_;
  std::map<Id, EchoRound> waves_;  ///< Those that this rank has not answered yet.
  Id highest_;
  core::TimePoint due_;
  std::uint64_t escalations_seen_ = 0;
  unsigned repeats_ = 0;  ///< Its own polls since an alert last rose.
};

}  // namespace tutti::control
