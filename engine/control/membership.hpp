#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <set>
#include <tuple>

#include "control/notice.hpp"
#include "core/time.hpp"

namespace tutti::control {

/// Who is still in a job, with no I/O and no clock of its own.
///
/// Rank r keeps a link to the first live rank at or after each r + 2^k, and notices flood over the
/// links. A link that closes is a death, silence is a freeze, and a goodbye is a departure.
/// A link that breaks may have been cut by a rank that has lost this one, so it is dialed again.
class Membership {
 public:
  using LinkId = std::uint64_t;

  /// None of these may call back before it returns.
  class Port {
   public:
    /// Answered by `link_up` or `dial_failed`.
    virtual void dial(int rank) = 0;
    /// For the end of a sentence about a dial that has no answer.
    [[nodiscard]] virtual std::string describe_way(int /*rank*/) const { return {}; }
    virtual void send(LinkId link, Frame frame) = 0;
    virtual void close(LinkId link) = 0;
    /// A notice that is new here, and that this rank did not `publish`.
    virtual void deliver(const Notice& notice) = 0;

   protected:
    ~Port() = default;
  };

  struct Settings {
    int rank = 0;
    int size = 1;
    core::Duration liveness{};
    core::Duration heartbeat{};
  };

  struct Link {
    int rank = 0;
    core::TimePoint heard;
    bool proven = false;  ///< The peer knows that the link is open.
  };
  enum class Rebuff : std::uint8_t {
    unreachable,
    vacant,   ///< The rank's machine says that it is not there.
    evicted,  ///< The rank says that this one is lost.
  };
  /// Opens a frame that is for the rank at the link's other end alone.
  static constexpr std::uint8_t direct_marker = 0xff;

  Membership(Port& port, const Settings& settings, core::TimePoint now);

  // Call `tick` after each of these, and again at the time that it returns.
  void link_up(LinkId id, int rank, bool dialed, core::TimePoint now);
  /// `orderly` if all that the peer sent has come.
  void link_down(LinkId id, bool orderly, core::TimePoint now);
  void dial_failed(int rank, Rebuff rebuff, const std::string& problem, core::TimePoint now);
  /// Says whether the frame is a direct one, and so the caller's.
  bool receive(LinkId id, Frame frame, core::TimePoint now);
  /// Says whether it was new.
  bool publish(const Notice& notice, core::TimePoint now);
  /// These two are for what all ranks do alike, and tell nobody.
  void expel(int rank, const std::string& deed, core::TimePoint now);
  void grow(int size, core::TimePoint now);
  void set_heartbeat(core::Duration heartbeat) noexcept { settings_.heartbeat = heartbeat; }
  /// Says goodbye to the job.
  void leave(core::TimePoint now);
  core::TimePoint tick(core::TimePoint now);

  /// No dial is outstanding.
  [[nodiscard]] bool connected() const noexcept { return dials_.empty(); }
  /// After `leave`: a rank that stays has all our notices, or none is left to tell.
  [[nodiscard]] bool goodbye_heard() const noexcept;
  /// The others go on without this rank, so its word counts no more.
  [[nodiscard]] bool evicted() const noexcept { return evicted_; }

  [[nodiscard]] int rank() const noexcept { return settings_.rank; }
  [[nodiscard]] int size() const noexcept { return settings_.size; }
  [[nodiscard]] std::uint64_t heartbeats() const noexcept { return heartbeats_; }
  [[nodiscard]] const std::map<LinkId, Link>& links() const noexcept { return links_; }
  /// With the notice that said so.
  [[nodiscard]] const std::map<int, Notice>& gone() const noexcept { return gone_; }
  [[nodiscard]] bool has_lost(int rank) const;
  /// For so long that its other end, if it is running, no longer vouches for this one's exit.
  [[nodiscard]] bool is_silent(const Link& link, core::TimePoint now) const noexcept {
    return now - link.heard >= 3 * settings_.heartbeat;
  }

 private:
  /// A rank that refuses links has died, unless its goodbye is still on the way.
  struct Suspect {
    core::TimePoint until;
    std::string deed;
    Fate fate = Fate::silent;
    Fate fate_if_vacant = Fate::vanished;
    core::TimePoint goodbye_by = core::never;
  };
  struct Entry {
    core::TimePoint time;
    Bytes frame;
  };
  /// Notices with the same key are the same news.
  using Key = std::tuple<Notice::Type, int, std::uint64_t>;

  bool spread(const Notice& notice, core::TimePoint now, const Link* source);
  bool is_fresh(const Notice& notice, core::TimePoint now);
  void forget_old_news(core::TimePoint now);
  void declare_lost(int rank, Errc code, const std::string& deed, Fate fate, core::TimePoint now);
  void note_going(const Notice& notice, core::TimePoint now);
  Suspect& suspect(int rank, const std::string& deed, core::TimePoint now);
  [[nodiscard]] bool was_watching(const Link& link, core::TimePoint now) const;
  void excuse_own_pause(core::TimePoint now);
  void find_lost(core::TimePoint now);
  void repair(core::TimePoint now);
  [[nodiscard]] bool usable(int rank) const;
  [[nodiscard]] bool isolated() const;
  [[nodiscard]] core::TimePoint next_tick() const;

  Port& port_;
  Settings settings_;
  std::map<LinkId, Link> links_;
  std::map<int, core::TimePoint> dials_;
  std::map<int, Suspect> suspects_;
  std::map<int, Notice> gone_;
  std::set<Key> seen_;
  std::deque<std::pair<core::TimePoint, Key>> passing_;  ///< Those of `seen_` that are forgotten.
  std::deque<Entry> recent_;                             ///< Replayed over each new link.
  core::TimePoint next_heartbeat_;
  core::TimePoint next_repair_;
  core::TimePoint woke_;  ///< From its last long pause.
  std::uint64_t heartbeats_ = 0;
  core::TimePoint planned_tick_ = core::never;
  bool leaving_ = false;
  bool acknowledged_ = false;
  bool evicted_ = false;
};

}  // namespace tutti::control
