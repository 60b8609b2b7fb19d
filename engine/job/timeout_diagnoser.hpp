#pragma once

#include <deque>
#include <list>
#include <map>
#include <memory>
#include <set>

#include "control/protocol/gossip_message.hpp"
#include "core/util/reactor.hpp"
#include "core/work_state.hpp"
#include "trace/diagnosis/diagnosis.hpp"

namespace tutti::job {

class Job;

/// Asks the other ranks of a job why a work takes so long. Needs the runtime's lock.
class TimeoutDiagnoser {
 public:
  explicit TimeoutDiagnoser(Job& job) : job_(job) {}

  /// A timer that calls `advance`.
  void attach(std::unique_ptr<core::Timer> timer) { timer_ = std::move(timer); }
  void clear() { open_.clear(); }

  /// As `GroupControl::inquire`.
  bool begin(core::WorkState& work);
  /// Warns of each group whose oldest work has used up half its time, and says why.
  void look_for_stalls();

  void on_answer(int rank, std::uint64_t number, control::Frame body);
  void on_pong(int rank);
  /// A `straggler_query` or a `straggler_hint`.
  void on_notice(const control::GossipMessage& notice);
  void advance();

 private:
  struct Inquiry {
    std::uint64_t number = 0;
    core::WorkRef work;
    bool only_warns = false;
    core::TimePoint deadline;
    trace::Entry entry;
    trace::JobSnapshot job_snapshot{};
    std::map<int, core::TimePoint> asked{};
    std::set<int> pinged{};
    std::set<int> running{};  ///< Those that have answered a ping.
    std::set<std::uint64_t> searches{};
  };

  [[nodiscard]] bool can_open(bool only_warns) const;
  void open(core::WorkState& work, bool only_warns);
  /// Returns true if the inquiry is over.
  bool advance(Inquiry& inquiry);
  void ping_unanswered(Inquiry& inquiry);
  /// Notes who has not answered, and returns a cause if it is this rank that seems to be cut off.
  core::MaybeError note_silence(Inquiry& inquiry) const;
  void ask(Inquiry& inquiry, int rank);
  void search(Inquiry& inquiry, const trace::Entry& work);
  void conclude(const Inquiry& inquiry, const core::ErrorInfo& found);

  Job& job_;
  std::unique_ptr<core::Timer> timer_;
  std::list<Inquiry> open_;
  std::uint64_t last_number_ = 0;
  std::deque<int> hints_;  ///< The ranks of the latest `straggler_hint` notices.
};

}  // namespace tutti::job
