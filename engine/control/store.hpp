#pragma once

#include <map>
#include <optional>

#include "control/kiosk.hpp"
#include "control/listener.hpp"
#include "control/venue.hpp"

namespace tutti::control {

/// Where ranks meet: it holds their cards until all have come, and gives everyone the roster.
/// A card lasts only as long as its connection, so nothing is left over from an earlier attempt.
///
/// The ranks stay connected, though they do not depend on it. So the store knows which jobs run,
/// and shows them the cards that wait, which they may admit as replacements.
class Store {
 public:
  /// It sends the roster to so many ranks, and each rank to so many more.
  static constexpr int fan_out = 32;
  /// The longest frame from a guest that is in no job.
  static constexpr std::size_t max_request = 8192;

  Store(core::Reactor& reactor, StoreSocket socket, Secret secret);
  Store(const Store&) = delete;
  Store& operator=(const Store&) = delete;
  /// Tells those who wait that it is going, so that they look for its successor.
  ~Store();

  /// Fails the meeting in progress and all later ones.
  void close_with(const core::Cause& cause);
  /// The same, once no job runs.
  void close_when_idle(const core::Cause& cause);
  /// The id of the job that met last, running or not, or 0.
  [[nodiscard]] std::uint64_t last_job() const noexcept { return last_job_; }

 private:
  struct Guest {
    ConnectionPtr connection;
    std::optional<Card> card;  ///< While it waits.
    std::uint64_t job = 0;     ///< Once it is a rank of one.
    int rank = 0;
    core::TimePoint probed{};
  };
  struct Running {
    Roster roster;
    std::uint64_t number = 0;    ///< Later jobs have greater ones.
    std::map<int, int> slots{};  ///< The world rank that holds each, while it is connected.
    int guests = 0;
    Bytes offer{};  ///< The last list of cards that it was shown.
  };

  void listen(os::Descriptor socket);
  void welcome(ConnectionPtr connection);
  void on_frame(std::uint64_t id, Frame frame);
  void on_end(std::uint64_t id);
  void enter(std::uint64_t id, const Card& card);
  [[nodiscard]] core::Fault check(const Card& card) const;
  /// Why the card is of another job than those that meet here, if the launchers tell.
  [[nodiscard]] core::Fault check_launch(const Card& card) const;
  void answer_rival(std::uint64_t id, const Card& card);
  /// Asks whoever holds the card's place in a job whether it is alive.
  void probe_holder(const Card& card);
  void refuse_claims(const Guest& holder);
  /// Says whether it has.
  bool relocate(Guest& guest);
  void complete();
  void withdraw_to_one_address();
  void admit(const StoreMessage& message);
  void seat(std::uint64_t id, std::uint64_t job, int rank);
  void withdraw(std::uint64_t id);
  void fail(const core::Cause& cause);

  // store_reports.cpp
  void plan_report();
  void report();
  void make_offer(std::uint64_t job, Running& running);
  [[nodiscard]] static bool is_member(const Running& running, const Card& card);
  /// Whether a job runs here, and the card's process is in none.
  [[nodiscard]] bool may_replace(const Card& card) const;

  core::Reactor& reactor_;
  os::Endpoint address_;
  std::uint64_t token_;
  bool may_withdraw_;
  std::optional<std::uint64_t> hosts_launch_;
  Secret secret_;
  Kiosk kiosk_;
  /// By which a guest has come that was not on loopback, if it listens on all addresses.
  std::optional<os::Endpoint> outer_address_;
  std::optional<Listener> listener_;
  std::unique_ptr<core::Alarm> report_alarm_;
  bool report_planned_ = false;
  std::map<std::uint64_t, Guest> guests_;
  std::map<int, Card> cards_;
  std::map<std::uint64_t, Running> jobs_;
  std::uint64_t next_id_ = 0;
  std::uint64_t last_job_ = 0;
  core::Fault closed_;
  core::Fault closed_when_idle_;
};

}  // namespace tutti::control
