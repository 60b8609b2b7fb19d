#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <set>
#include <tuple>

#include "control/consensus/link_monitor.hpp"
#include "control/consensus/reachability_poll.hpp"
#include "control/protocol/gossip_message.hpp"

namespace tutti::control {

/// Who is still in a job, with no I/O and no clock of its own.
///
/// Rank r keeps a link to the first reachable rank at or after each r + 2^k, and notices flood over
/// the links. A rank that leaves says goodbye with an `exited` notice. An orderly close without one
/// means that the rank died. Silence and resets are only suspicions, which a poll of the other
/// ranks decides.
class Membership {
 public:
  using Settings = LinkMonitor::Settings;
  /// Takes a notice that is new here, and that this rank did not `publish`. It may not call back.
  using Deliver = std::function<void(const GossipMessage&)>;

  Membership(Port& port, Deliver deliver, const Settings& settings, core::TimePoint now);

  // Call `tick` after each of these, and again at the time that it returns.
  void link_up(LinkId id, int rank, bool dialed, std::size_t packet_size, core::TimePoint now);
  /// `orderly` if all that the peer sent has come.
  void link_down(LinkId id, bool orderly, core::TimePoint now);
  void dial_failed(int rank, DialError error, const std::string& problem, core::TimePoint now);
  /// There is proof that the rank's process has ended.
  void note_exit(int rank, core::TimePoint now) { monitor_.note_exit(rank, now); }
  /// Returns true if the frame is for Paxos or the leases, and so for the caller to handle.
  bool receive(LinkId id, Frame frame, core::TimePoint now);
  /// Returns true if the notice was new.
  bool publish(const GossipMessage& notice, core::TimePoint now);
  /// These two send nothing, since every rank applies the same decision itself.
  void expel(int rank, const std::string& description, core::TimePoint now);
  void grow(int size, core::TimePoint now);
  void set_heartbeat(core::Duration heartbeat) noexcept { monitor_.set_heartbeat(heartbeat); }
  /// Says goodbye to the job.
  void leave(core::TimePoint now);
  /// Call it before `tick`. Returns how long this process has not run.
  core::Duration discount_local_pause(core::TimePoint now) {
    return monitor_.discount_local_pause(now);
  }
  core::TimePoint tick(core::TimePoint now);

  /// Each neighbour has a link, or is suspected.
  [[nodiscard]] bool connected() const noexcept { return !monitor_.dialing(); }
  [[nodiscard]] bool leaving() const noexcept { return leaving_; }
  /// After `leave`: a rank that stays has all our notices, or none is left to tell.
  [[nodiscard]] bool goodbye_heard() const noexcept;
  /// The others have gone on without this rank, and ignore it.
  [[nodiscard]] bool evicted() const noexcept { return evicted_; }

  [[nodiscard]] int rank() const noexcept { return monitor_.settings().rank; }
  [[nodiscard]] int size() const noexcept { return monitor_.settings().size; }
  [[nodiscard]] const LinkMonitor& monitor() const noexcept { return monitor_; }
  /// The ranks that are lost or have exited, each with its notice.
  [[nodiscard]] const std::map<int, GossipMessage>& gone() const noexcept { return gone_; }
  [[nodiscard]] core::RankSet live() const;
  [[nodiscard]] bool has_lost(int rank) const;
  /// Whether that rank is out of the job, and not only out of a minority's reach.
  [[nodiscard]] bool has_evicted(int rank) const {
    return has_lost(rank) && !gone_.at(rank).by_minority;
  }

 private:
  struct Entry {
    core::TimePoint time;
    Bytes frame;
  };
  /// Notices with the same key are duplicates.
  using Key = std::tuple<GossipMessage::Type, int, std::uint64_t, std::uint32_t>;

  bool spread(const GossipMessage& notice, core::TimePoint now, std::optional<LinkId> source);
  bool is_fresh(const GossipMessage& notice, core::TimePoint now);
  void expire_notices(core::TimePoint now);
  void declare(const GossipMessage& notice, core::TimePoint now);
  void mark_gone(const GossipMessage& notice, core::TimePoint now);
  bool follow_cut(const GossipMessage& notice, core::TimePoint now);
  void repair(core::TimePoint now);

  Port& port_;
  Deliver deliver_;
  LinkMonitor monitor_;
  ReachabilityPoll poll_{port_, monitor_};
  std::map<int, GossipMessage> gone_;
  std::set<Key> seen_;
  std::deque<std::pair<core::TimePoint, Key>> transient_;  ///< The keys in `seen_` that expire.
  std::deque<Entry> recent_;                               ///< Replayed over each new link.
  core::TimePoint next_repair_;
  std::uint64_t escalations_repaired_ = 0;
  bool leaving_ = false;
  bool acknowledged_ = false;
  bool evicted_ = false;
};

}  // namespace tutti::control
