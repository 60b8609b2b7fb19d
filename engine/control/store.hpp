#pragma once

#include <map>
#include <optional>

#include "control/handshake.hpp"
#include "control/roster.hpp"

namespace tutti::control {

/// Where ranks meet: it holds their cards until all have come, and gives everyone the roster.
/// A card lasts only as long as its connection, so nothing is left over from an earlier attempt.
class Store {
 public:
  enum class Meetings : bool { one, many };

  Store(core::Reactor& reactor, os::Descriptor listener, Meetings meetings);
  Store(const Store&) = delete;
  Store& operator=(const Store&) = delete;
  /// Tells those who wait that it is going, so that they look for its successor.
  ~Store();

  /// Fails the meeting in progress and all later ones.
  void close_with(const core::Cause& cause);

 private:
  struct Guest {
    ConnectionPtr connection;
    std::optional<Card> card;
  };

  void admit(ConnectionPtr connection);
  void on_frame(std::uint64_t id, Frame frame);
  void on_end(std::uint64_t id);
  void enter(std::uint64_t id, const Card& card);
  void withdraw(std::uint64_t id);
  void end_meeting(const StoreMessage& message);
  void fail(const core::Cause& cause);
  void plan_report();
  void report();

  Meetings meetings_;
  std::optional<Listener> listener_;
  std::unique_ptr<core::Alarm> report_alarm_;
  bool report_planned_ = false;
  std::map<std::uint64_t, Guest> guests_;
  std::map<int, Card> cards_;
  std::uint64_t next_id_ = 0;
  core::Fault closed_;
};

}  // namespace tutti::control
