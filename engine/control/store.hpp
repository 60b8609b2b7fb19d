#pragma once

#include <map>
#include <optional>

#include "control/handshake.hpp"
#include "control/roster.hpp"

namespace tutti::control {

/// Where ranks meet: it holds their cards until all have come, and gives everyone the roster.
/// A card lasts only as long as its connection, so nothing is left over from an earlier attempt.
///
/// The ranks stay connected, though they do not depend on it. So the store knows which jobs run,
/// and shows them the cards that wait, which they may admit as replacements.
class Store {
 public:
  Store(core::Reactor& reactor, os::Descriptor listener);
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
  };
  struct Running {
    Roster roster;
    std::uint64_t number = 0;    ///< Later jobs have greater ones.
    std::map<int, int> slots{};  ///< The world rank that holds each, while it is connected.
    int guests = 0;
    Bytes offer{};  ///< The last list of cards that it was shown.
  };

  void welcome(ConnectionPtr connection);
  void on_frame(std::uint64_t id, Frame frame);
  void on_end(std::uint64_t id);
  void enter(std::uint64_t id, const Card& card);
  void complete();
  void admit(const StoreMessage& message);
  void seat(std::uint64_t id, std::uint64_t job, int rank);
  void withdraw(std::uint64_t id);
  void fail(const core::Cause& cause);
  void plan_report();
  void report();
  void make_offer(std::uint64_t job, Running& running);
  [[nodiscard]] static bool is_member(const Running& running, const Card& card);
  /// Whether a job runs here, and the card's process is in none.
  [[nodiscard]] bool may_replace(const Card& card) const;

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
