#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "control/protocol/alert.hpp"
#include "control/protocol/port.hpp"
#include "core/util/time.hpp"

namespace tutti::control {

/// Why a dial has failed.
enum class DialError : std::uint8_t {
  local,    ///< This process is short of something, which says nothing about the peer.
  refused,  ///< By the peer, its machine, or anything on the way.
  evicted,  ///< The peer says that the job has gone on without this rank.
};

/// Keeps a control link to each of a rank's neighbours, and knows which it cannot reach. It sends
/// heartbeats, and replaces links that break or fall silent. It has no I/O and no clock of its own.
///
/// A heartbeat fills a packet and says whether its sender hears the receiver. So a link counts as
/// working only if full-size packets pass both ways.
class LinkMonitor {
 public:
  struct Settings {
    int rank = 0;
    int size = 1;
    core::Duration liveness{};
    core::Duration heartbeat{};
  };

  struct Link {
    int rank = 0;
    std::size_t packet_size = 0;
    core::TimePoint opened;
    std::optional<core::TimePoint> confirmed{};  ///< When it was last known to work both ways.
    std::optional<core::TimePoint> heard{};      ///< Its last heartbeat.
  };

  LinkMonitor(Port& port, const Settings& settings, core::TimePoint now)
      : port_(port), settings_(settings), next_heartbeat_(now) {}

  // Call `tick` after each of these, and again at the time that it returns.

  /// Makes `rank` a neighbour. So does a link from it.
  void watch(int rank, core::TimePoint now);
  /// Stops watching a rank that is gone. Its links stay until they are closed.
  void forget(int rank);
  void close_links(int rank);
  void link_up(LinkId id, int rank, bool dialed, std::size_t packet_size, core::TimePoint now);
  /// Returns what the link was, or nothing if it was closed already.
  std::optional<Link> link_down(LinkId id, core::TimePoint now);
  void dial_failed(int rank, DialError error, const std::string& problem, core::TimePoint now);
  /// There is proof that the neighbour's process has ended.
  void note_exit(int rank, core::TimePoint now);
  void on_heartbeat(LinkId id, Frame frame, core::TimePoint now);
  /// If this process was stopped or starved, that time does not count as its peers' silence.
  /// Returns the length of the pause.
  core::Duration discount_local_pause(core::TimePoint now);
  core::TimePoint tick(core::TimePoint now);

  [[nodiscard]] const Settings& settings() const noexcept { return settings_; }
  void set_size(int size) noexcept { settings_.size = size; }
  void set_heartbeat(core::Duration heartbeat) noexcept { settings_.heartbeat = heartbeat; }
  [[nodiscard]] std::uint64_t heartbeats() const noexcept { return heartbeats_; }

  [[nodiscard]] const std::map<LinkId, Link>& links() const noexcept { return links_; }
  [[nodiscard]] bool is_silent(const Link& link, core::TimePoint now) const noexcept {
    return !link.confirmed || now - *link.confirmed >= silence();
  }
  /// Whether the link is open and not silent.
  [[nodiscard]] bool works(LinkId id, core::TimePoint now) const;

  // These are as of the last tick.
  [[nodiscard]] bool suspects(int rank) const;
  [[nodiscard]] int suspected() const noexcept { return suspected_; }
  [[nodiscard]] int reachable() const noexcept { return reachable_; }
  /// A neighbour that is not suspected has no working link yet.
  [[nodiscard]] bool dialing() const noexcept { return dialing_; }
  /// Whether any alert is more than a suspicion.
  [[nodiscard]] bool has_urgent_alert() const noexcept { return urgent_; }
  /// Counts the times that an alert has come up or risen.
  [[nodiscard]] std::uint64_t escalations() const noexcept { return escalations_; }
  /// Sorted by rank.
  [[nodiscard]] std::vector<Alert> alerts() const;

 private:
  struct Neighbour {
    core::TimePoint contact;  ///< When a link last worked, or else the first dial.
    core::TimePoint next_dial{};
    core::TimePoint refused_since = core::never;
    core::TimePoint exit_due = core::never;  ///< From then on, it is reported as exited.
    std::string problem{};
    std::optional<Alert::Level> level{};
    int links = 0;
    int failed_dials = 0;
    bool had_contact = false;
    bool dialing = false;
    bool exited = false;
    bool reachable = false;
  };

  [[nodiscard]] core::Duration silence() const noexcept { return 3 * settings_.heartbeat; }
  [[nodiscard]] bool hears(const Link& link, core::TimePoint now) const noexcept {
    return link.heard && now - *link.heard < silence();
  }
  void send_heartbeat(LinkId id, const Link& link, core::TimePoint now);
  void back_off(Neighbour& neighbour, core::TimePoint now) const;
  void close_useless_links(core::TimePoint now);
  /// Both return when they need to run again.
  core::TimePoint assess(Neighbour& neighbour, core::TimePoint now);
  core::TimePoint redial(int rank, Neighbour& neighbour, core::TimePoint now);

  Port& port_;
  Settings settings_;
  std::map<LinkId, Link> links_;
  std::map<int, Neighbour> neighbours_;
  core::TimePoint next_heartbeat_;
  core::TimePoint next_tick_ = core::never;
  std::uint64_t heartbeats_ = 0;
  std::uint64_t escalations_ = 0;
  int suspected_ = 0;
  int reachable_ = 0;
  bool dialing_ = false;
  bool urgent_ = false;
  bool changed_ = true;
};

}  // namespace tutti::control
