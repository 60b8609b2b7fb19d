#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <random>

#include "control/placement.hpp"
#include "control/store.hpp"
#include "os/helpers.hpp"

namespace tutti::control {

/// One rank's visit to the store, which it hosts itself if the placement says so. It tries until it
/// is destroyed: the deadline is the caller's. Once met, it stays for the store's offers. For the
/// control thread.
class Meeting : public std::enable_shared_from_this<Meeting> {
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
  /// Lets the store know that this rank is in the job no more.
  void hang_up() { connection_.reset(); }

 private:
  void resolve();
  void on_resolved(os::Resolution resolution);
  core::Fault host_store();
  void dial();
  void on_dialed(const DialResult& result);
  void on_frame(Frame frame);
  void on_met(const StoreMessage& message);
  void on_store_lost();
  void report_absent(const std::vector<std::uint8_t>& present);
  void retry(const std::string& problem);
  [[nodiscard]] std::string store_name() const;

  std::shared_ptr<core::Reactor> reactor_;
  std::shared_ptr<os::Helpers> helpers_;
  Placement place_;
  Card card_;
  Handlers handlers_;
  std::vector<os::Endpoint> endpoints_;
  std::size_t attempts_ = 0;
  core::Fault report_;
  std::minstd_rand jitter_;
  std::unique_ptr<core::Alarm> retry_alarm_;
  /// Held while it hosts the store, so that a later join of this process knows whose port it is.
  os::Descriptor marker_;
  std::optional<Store> store_;
  std::optional<Dial> dial_;
  ConnectionPtr connection_;
  os::Descriptor listener_;
};

}  // namespace tutti::control
