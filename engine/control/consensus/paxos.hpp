#pragma once

#include <map>
#include <optional>
#include <vector>

#include "control/consensus/membership.hpp"
#include "control/consensus/vote_set.hpp"
#include "core/util/recent_ids.hpp"

namespace tutti::control {

/// Decides view changes, each at most one way, with no I/O and no clock of its own.
///
/// The leader is the lowest member that is not gone. Each of the two phases is an echo wave: it
/// floods the control links, and the answers are summed on the way back along the links by which it
/// first came. So a rank handles two messages for each link. Ranks outside the group only relay
/// them.
class Paxos {
 public:
  /// None of these may call back before it returns.
  class Port {
   public:
    virtual void send(LinkId link, Frame frame) = 0;
    /// Publishes a notice, and later hands it to `on_notice` too.
    virtual void announce(const GossipMessage& notice) = 0;
    /// Half the window has passed.
    virtual void half_window_elapsed(const ViewChange& change) = 0;

   protected:
    ~Port() = default;
  };

  Paxos(Port& port, const Membership& membership) : port_(port), membership_(membership) {}

  // Call `tick` after each of these, after any change of the membership, and at the time that it
  // returns. The outcome is a notice: `decided`, or `refused`, after which it can be proposed anew.
  void propose(const ViewChange& change);
  void vote(std::uint64_t instance, const Vote& vote);
  /// This rank has closed the group.
  void decline(std::uint64_t group) { declined_.insert(group); }
  void on_notice(const GossipMessage& notice, core::TimePoint now);
  void on_frame(LinkId link, Frame frame, core::TimePoint now);
  /// This process was paused for that long, and probably the others were too.
  void extend_windows(core::Duration pause);
  core::TimePoint tick(core::TimePoint now);

 private:
  struct Stage {
    Ballot ballot{};
    bool accepting = false;
    auto operator<=>(const Stage&) const = default;
  };
  /// A wave on its way out, or its answer.
  struct Message {
    FrameKind kind = FrameKind::agreement;
    bool is_answer = false;
    std::uint64_t instance = 0;
    Stage stage{};
    std::uint32_t round = 0;
    std::int64_t window_left_ns = 0;
    Decision decision{};  ///< In the first phase, only its view change.
    VoteSet votes{};

    friend void fields(auto& wire, Message& m) {
      wire(m.kind, m.is_answer, m.instance, m.stage.ballot, m.stage.accepting);
      m.is_answer ? wire(m.votes) : wire(m.round, m.window_left_ns, m.decision);
    }
  };
  struct EchoRound {
    std::optional<LinkId> parent;  ///< None at the leader.
    std::vector<LinkId> awaited{};
    VoteSet votes{};
  };
  struct Instance {
    ViewChange change;
    std::uint32_t round = 0;  ///< Each refusal ends one.
    bool open = false;
    bool is_half_over = false;
    core::TimePoint window_end;
    std::optional<Vote> vote;
    core::RankSet exited_before;  ///< Exits known before the view change was.

    Stage promised;
    Ballot accepted_in;
    Decision accepted;
    std::optional<EchoRound> wave;  ///< For `promised`, until it is answered.
    std::vector<LinkId> told;

    // For the leader.
    Vote rule;
    core::TimePoint next_try;
    int tries = 0;
    int late_tries = 0;
  };

  Instance& open(const ViewChange& change, std::uint32_t round, core::TimePoint window_end);
  void on_wave(LinkId link, const Message& message, core::TimePoint now);
  void begin_wave(Instance& own, Stage stage, const Decision& decision,
                  std::optional<LinkId> parent, core::TimePoint now);
  void answer(LinkId link, std::uint64_t instance, Stage stage, VoteSet votes);
  [[nodiscard]] VoteSet own_answer(const Instance& own) const;
  /// Returns true if the wave has ended at this rank.
  bool settle_wave(Instance& own, core::TimePoint now);
  void conclude(Instance& own, const VoteSet& votes, core::TimePoint now);
  [[nodiscard]] bool leads(const Instance& own) const;
  core::TimePoint tick(Instance& own, core::TimePoint now);

  Port& port_;
  const Membership& membership_;
  std::map<std::uint64_t, Instance> instances_;
  std::map<std::uint64_t, GossipMessage> decided_;
  core::RankSet exited_;
  core::RecentIds declined_;  ///< Recent groups only: for an older one, this rank abstains.
};

}  // namespace tutti::control
