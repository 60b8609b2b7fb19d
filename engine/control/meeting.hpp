#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "control/approach.hpp"

namespace tutti::control {

/// One rank's visit to the store. It tries until it is destroyed: the deadline is the caller's.
/// Once met, it stays for the store's offers. For the control thread.
class Meeting {
 public:
  struct Handlers {
    /// What a timeout would have to say now.
    std::function<void(const core::Cause&)> on_waiting;
    std::function<void(const core::Cause&)> on_failure;
    /// With the listening socket whose address is on this rank's card.
    /// A replacement gets another rank than it asked for, and a history.
    std::function<void(const Roster&, int rank, const std::vector<Notice>& history, os::Descriptor)>
        on_roster;
    std::function<void(const std::vector<Card>&)> on_offer;
  };

  Meeting(std::shared_ptr<core::Reactor> reactor, std::shared_ptr<os::Helpers> helpers,
          Placement place, Card card, Handlers handlers);

  void start();
  /// With a cause, the meeting fails for everyone. Without, the others wait on.
  void leave(const core::Fault& cause);
  /// Has the store tell the replacements at the roster's end.
  void admit(const Roster& roster, const std::vector<Notice>& history);
  [[nodiscard]] const Secret& secret() const { return approach_->secret(); }
  /// Lets the store know that this rank is in the job no more.
  void hang_up() { connection_.reset(); }

 private:
  void on_problem(const std::string& problem);
  void enter(ConnectionPtr connection);
  core::Fault open_listener();
  void announce_as_rival();
  void on_frame(Frame frame);
  void on_store_lost();
  void report_absent(const StoreMessage& message);
  void fetch_roster(const StoreMessage& referral);
  void ask_store_for_roster();
  void on_met(const StoreMessage& message);
  void retry(const std::string& problem);
  void fail(const core::Cause& cause);

  std::shared_ptr<core::Reactor> reactor_;
  Placement place_;
  Card card_;
  Handlers handlers_;
  std::shared_ptr<Approach> approach_;
  core::Fault report_;
  ConnectionPtr connection_;
  os::Descriptor listener_;
  bool met_ = false;

  // While the roster is on its way from another rank.
  bool referred_ = false;
  std::optional<Dial> source_dial_;
  ConnectionPtr source_;
  std::unique_ptr<core::Alarm> source_alarm_;
  std::vector<Card> early_offer_;
};

}  // namespace tutti::control
