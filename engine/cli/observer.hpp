#pragma once

#include <functional>
#include <memory>
#include <set>

#include "cli/address.hpp"
#include "control/approach.hpp"
#include "control/courier.hpp"
#include "trace/evidence.hpp"

namespace tutti::cli {

/// Asks a running job's ranks where they are, from outside it. The store tells it who they are, so
/// it needs that only at first. For one thread.
class Observer {
 public:
  struct Look {
    trace::Evidence evidence;
    std::string problem;  ///< Why there is none.
  };

  Observer(const std::shared_ptr<core::Reactor>& reactor, const StoreAccess& store);

  /// One at a time. With `dump`, each rank also writes its flight recorder.
  void look(bool dump, std::function<void(Look)> then);

 private:
  void on_link(control::ConnectionPtr link);
  void give_up(const std::string& problem);
  void on_roster(control::Frame frame);
  void without_store(const std::string& problem);
  void ask_ranks();
  void on_letter(int rank, control::Frame frame);
  void on_reply(int rank);
  void finish();

  std::string store_name_;
  std::shared_ptr<control::Approach> approach_;
  std::string store_problem_ = "it does not answer";
  control::ConnectionPtr connection_;
  control::Roster roster_;
  control::Courier courier_;
  std::unique_ptr<core::Alarm> alarm_;

  std::function<void(Look)> then_;
  bool dump_ = false;
  std::uint64_t number_ = 0;
  Look look_;
  std::set<int> unanswered_;
};

}  // namespace tutti::cli
