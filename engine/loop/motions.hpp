#pragma once

#include <map>
#include <optional>
#include <set>
#include <vector>

#include "control/motion.hpp"
#include "core/group_state.hpp"

namespace tutti::loop {

class Job;

/// A job's side of the agreements that its control thread runs. Needs the runtime's lock.
class Motions {
 public:
  explicit Motions(Job& job) : job_(job) {}

  /// From `propose` or `await` until `take` or `give_up`, a procedure waits for the outcome.
  void propose(const control::Motion& motion);
  void await(std::uint64_t instance) { awaited_.insert(instance); }
  void vote(const control::Motion& motion, const control::Vote& vote);
  /// The decision, once there is one.
  std::optional<control::Decision> take(std::uint64_t instance);
  [[nodiscard]] core::Fault refusal(std::uint64_t instance) const;
  void give_up(std::uint64_t instance);
  /// Lets the others go on without this rank, which `decision` has counted on.
  void forsake(const control::Decision& decision);
  void decline(std::uint64_t group);

  /// The processes that could be admitted now.
  [[nodiscard]] std::vector<control::Card> replacements() const;

  /// A `recovering`, `decided` or `refused`.
  void on_notice(const control::Notice& notice);
  void on_hurry(const control::Motion& motion);
  void on_offer(const std::vector<control::Card>& cards) { offer_ = cards; }

 private:
  void on_decided(control::Decision decision);

  Job& job_;
  std::set<std::uint64_t> awaited_;
  std::map<std::uint64_t, control::Decision> decisions_;
  std::map<std::uint64_t, core::Cause> refusals_;
  std::vector<control::Card> offer_;
};

}  // namespace tutti::loop
