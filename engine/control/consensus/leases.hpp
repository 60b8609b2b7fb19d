#pragma once

#include <compare>
#include <functional>
#include <optional>
#include <vector>

#include "control/consensus/membership.hpp"

namespace tutti::control {

inline constexpr core::Duration max_lease = std::chrono::seconds(5);

/// A promise: before `until`, no rank outside `missing` aborts a kernel for a failure that this
/// rank has not heard of.
struct Lease {
  core::TimePoint until{};
  core::RankSet missing{};
};

/// Keeps a rank from taking the output of an aborted kernel for a result, however slow the network
/// is. It has no I/O and no clock of its own.
///
/// A rank trusts that a kernel has succeeded only while it holds a lease. It aborts a kernel only
/// once each rank that may hold a lease from it has acknowledged the failure or exited, or that
/// lease has expired.
///
/// One round renews all leases and acknowledges all failures. An echo wave (a flood, with answers
/// summed on the way back) finds who is present, a second one has each of them grant a lease, and a
/// broadcast commits it. Notices travel ahead of these on the same links. A round counts only if no
/// rank learnt of a failure between its two answers, so all have then applied the same failures,
/// and those that follow from them.
class Leases {
 public:
  /// None of these may call back before it returns.
  class Holder {
   public:
    /// Whether all failures that are known here have been applied, and published.
    [[nodiscard]] virtual bool is_settled() const { return true; }
    virtual void renew(const Lease& /*lease*/) {}

   protected:
    ~Holder() = default;
  };
  /// Called with the time from which kernels may be aborted, and again whenever that gets earlier.
  using OnFence = std::function<void(core::TimePoint)>;

  Leases(Port& port, Holder& holder, const Membership& membership);

  /// Whether the notice may fail a group.
  static bool is_failure(const GossipMessage& notice) noexcept;

  // Call `tick` after each of these, when the holder has settled, and at the time that it returns.
  /// This rank needs leases from now on. Any rank grants them.
  void start(core::TimePoint now);
  /// This rank has queued one group's kernel behind another's, so garbage can reach any rank. Once
  /// a round has told all ranks that, no lease is given while a rank is missing.
  void note_chained_groups(core::TimePoint now);
  /// For each notice that is new here.
  void on_notice(const GossipMessage& notice, core::TimePoint now);
  void on_frame(LinkId link, Frame frame, core::TimePoint now);
  /// Finds out when kernels may be aborted for the failures that are known here now.
  void fence(OnFence on_fence, core::TimePoint now);
  core::TimePoint tick(core::TimePoint now);

  [[nodiscard]] bool has_fences() const noexcept { return !fences_.empty(); }

 private:
  struct Id {
    std::uint64_t number = 0;
    std::int32_t initiator = 0;
    auto operator<=>(const Id&) const = default;
  };
  enum class Step : std::uint8_t { probe, present, grant, granted, commit, decline };
  struct Message {
    FrameKind kind = FrameKind::lease;
    Id id{};
    Step step{};
    core::RankSet ranks{};
    std::int64_t term_ns = 0;
    bool invalid = false;
    bool chained = false;

    friend void fields(auto& wire, Message& m) {
      wire(m.kind, m.id.number, m.id.initiator, m.step, m.ranks, m.term_ns, m.invalid, m.chained);
    }
  };
  struct Round {
    std::optional<LinkId> parent;  ///< None at the initiator.
    core::TimePoint joined;
    Step step = Step::probe;  ///< What this rank has sent last.
    std::vector<LinkId> awaited{};
    std::vector<LinkId> children{};
    Message answer{};  ///< The sum of the children's.
    core::RankSet present{};
    core::Duration term{};
    bool saw_failure = false;  ///< A failure became known after this rank answered `present`.
  };
  struct Grant {
    core::RankSet holders;
    core::TimePoint until;
  };
  struct Fence {
    std::vector<Grant> grants;
    OnFence on_fence;
    core::TimePoint end = core::never;
  };

  void join(Id id, std::optional<LinkId> parent, core::TimePoint now);
  void advance(Round& round, core::TimePoint now);
  void begin_granting(Round& round, const Message& grant);
  void record_grant(const Round& round, core::TimePoint now);
  void commit(Round& round, Message outcome, core::TimePoint now);
  void send(const std::vector<LinkId>& links, const Message& message);
  void release(const core::RankSet& holders, core::TimePoint now);
  void start_round_soon(core::TimePoint now);
  [[nodiscard]] core::Duration stagger() const;
  [[nodiscard]] core::Duration heartbeat() const { return monitor_.settings().heartbeat; }

  Port& port_;
  Holder& holder_;
  const Membership& membership_;
  const LinkMonitor& monitor_;
  Id highest_;
  std::optional<Round> round_;
  std::vector<Grant> grants_;
  std::vector<Fence> fences_;
  core::RankSet exempt_;  ///< This rank, and those that have exited.
  core::TimePoint due_ = core::never;
  unsigned retries_ = 0;  ///< Consecutive rounds that failed, or missed a rank.
  int neighbours_ = 0;
  bool started_ = false;
  bool chained_ = false;
};

}  // namespace tutti::control
