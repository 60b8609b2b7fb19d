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
class Membership {
 public:
  using LinkId = std::uint64_t;

  /// None of these may call back before it returns.
  class Port {
   public:
    /// Answered by `link_up` or `dial_failed`.
    virtual void dial(int rank) = 0;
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

  Membership(Port& port, const Settings& settings, core::TimePoint now);

  // Call `tick` after each of these, and again at the time that it returns.
  void link_up(LinkId id, int rank, bool dialed, core::TimePoint now);
  void link_down(LinkId id, core::TimePoint now);
  void dial_failed(int rank, const std::string& problem, core::TimePoint now);
  void receive(LinkId id, Frame frame, core::TimePoint now);
  void publish(const Notice& notice, core::TimePoint now);
  /// Says goodbye to the job.
  void leave(core::TimePoint now);
  core::TimePoint tick(core::TimePoint now);

  /// No dial is outstanding.
  [[nodiscard]] bool connected() const noexcept { return dials_.empty(); }
  /// After `leave`: a rank that stays has all our notices, or none is left to tell.
  [[nodiscard]] bool goodbye_heard() const noexcept;

 private:
  struct Link {
    int rank = 0;
    core::TimePoint heard;
    bool proven = false;  ///< The peer knows that the link is open.
  };
  /// A rank that refuses links has died, unless its goodbye is still on the way.
  struct Suspect {
    core::TimePoint until;
    std::string deed;
  };
  struct Entry {
    core::TimePoint time;
    Bytes frame;
  };

  bool spread(const Notice& notice, core::TimePoint now, const Link* source);
  void declare_lost(int rank, Errc code, const std::string& deed, core::TimePoint now);
  void forget(int rank, bool close_links, core::TimePoint now);
  void suspect(int rank, const std::string& deed, core::TimePoint now);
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
  std::set<int> gone_;
  std::set<std::tuple<Notice::Type, int, std::uint64_t>> seen_;
  std::deque<Entry> recent_;  ///< Replayed over each new link.
  core::TimePoint next_heartbeat_;
  core::TimePoint next_repair_;
  core::TimePoint planned_tick_ = core::never;
  bool leaving_ = false;
  bool acknowledged_ = false;
  bool evicted_ = false;
};

}  // namespace tutti::control
