#include "trace/diagnosis/diagnosis.hpp"

#include <algorithm>
#include <array>

#include "core/signature.hpp"

namespace tutti::trace {
namespace {

using core::name_ranks;
using Why = Blocker::Why;

constexpr std::size_t max_hops_listed = 6;
constexpr std::size_t max_causes_listed = 2;
/// Either end of the link may be at fault, so a rank in this state is not named as a culprit.
constexpr const char* unanswered = "running, but the link to it is down or slow";

const char* description(Why why) {
  return std::array{"never issued it", "never matched it", "cannot be heard from",
                    "queued it behind another group's work", "issued it but cannot advance it"}
      .at(static_cast<std::size_t>(why));
}

/// A rank on the current path through the wait graph, with the work that it waits in.
struct Hop {
  const Snapshot* owner;
  const Entry* work;
  std::vector<Blocker> blockers;
  std::size_t next = 0;  ///< One past the index of the blocker that the path follows.

  [[nodiscard]] const Blocker& taken() const { return blockers[next - 1]; }
};

class WaitGraphWalker {
 public:
  explicit WaitGraphWalker(const JobSnapshot& job_snapshot) : job_snapshot_(job_snapshot) {}

  Diagnosis run(const Snapshot& owner, const Entry& work) {
    if (enter(owner, work)) direct_ = path_.front().blockers;
    while (!path_.empty() && diagnosis_.cause.code != Errc::mismatch) {
      Hop& hop = path_.back();
      if (hop.next == hop.blockers.size()) {
        path_.pop_back();
      } else {
        visit(hop.blockers[hop.next++]);
      }
    }
    if (diagnosis_.cause.code != Errc::mismatch && !direct_.empty()) write_conclusion(owner.rank);
    return std::move(diagnosis_);
  }

 private:
  /// Adds the work to the path and returns true if any rank blocks it.
  bool enter(const Snapshot& owner, const Entry& work) {
    WaitEdges found = find_wait_edges(job_snapshot_, owner, work);
    diagnosis_.unknown.insert(found.unknown.begin(), found.unknown.end());
    if (found.partial && found.blockers.empty()) diagnosis_.unsearched.push_back(&work);
    if (found.differing >= 0) {
      diagnosis_.cause = {Errc::mismatch,
                          core::tell_mismatch(job_snapshot_.name(found.differing),
                                              found.other_signature, owner.process, work.signature),
                          {found.differing, owner.rank}};
    }
    if (found.blockers.empty()) return false;
    waiting_.insert(owner.rank);
    path_.push_back({&owner, &work, std::move(found.blockers)});
    return true;
  }

  void visit(Blocker blocker) {
    const auto again =
        std::ranges::find(path_, blocker.rank, [](const Hop& hop) { return hop.owner->rank; });
    const auto has_lasted = [&](const Hop& hop) {
      return hop.owner->now_ns - hop.work->start_ns >= job_snapshot_.spread.count();
    };
    if (again != path_.end() && cycle_.empty() && std::all_of(again, path_.end(), has_lasted)) {
      cycle_text_ = describe_hops({again, path_.end()});
      for (auto hop = again; hop != path_.end(); ++hop) cycle_.push_back(hop->owner->rank);
    }
    if (waiting_.contains(blocker.rank) || causes_.contains(blocker.rank)) return;
    if (blocker.why != Why::absent && blocker.why != Why::not_running) {
      const Snapshot& other = job_snapshot_.snapshots.at(blocker.rank);
      if (const Entry* wait = other.wait(); wait != nullptr && enter(other, *wait)) return;
    }
    causes_[blocker.rank] = condition(blocker);
    if (causes_.size() > max_causes_listed) return;
    if (causes_.size() == 1 && path_.size() > 1) {
      cause_text_ = describe_hops(std::span(path_).subspan(1)) + "; the first cause: ";
    } else if (causes_.size() > 1) {
      cause_text_ += "; ";
    }
    cause_text_ += core::format("{} is {}{}", job_snapshot_.name(blocker.rank), condition(blocker),
                                describe_last_call(blocker));
    listed_.insert(blocker.rank);
  }

  static std::string describe_hops(std::span<const Hop> hops) {
    std::string out;
    for (std::size_t i = 0; i < hops.size(); ++i) {
      if (i + 1 >= max_hops_listed && i + 1 < hops.size()) {
        if (i + 1 == max_hops_listed)
          out += core::format("; {} more wait in turn", hops.size() - max_hops_listed);
        continue;
      }
      const Hop& hop = hops[i];
      out +=
          core::format("{}rank {} waits in {}, and rank {} {}", i == 0 ? "" : "; ", hop.owner->rank,
                       hop.owner->title(*hop.work), hop.taken().rank, description(hop.taken().why));
    }
    return out;
  }

  [[nodiscard]] std::string condition(const Blocker& blocker) const {
    if (blocker.why != Why::absent) {
      return job_snapshot_.snapshots.at(blocker.rank).loop_blocked ? "stuck in its loop" : "late";
    }
    const std::string& state = job_snapshot_.absent.at(blocker.rank);
    if (state == "silent" || state == "frozen") return "frozen or cut off";
    if (state == "unanswered") return unanswered;
    return state == "unrecorded" ? "without a dump" : state;
  }

  [[nodiscard]] std::string describe_last_call(const Blocker& blocker) const {
    const auto found = job_snapshot_.snapshots.find(blocker.rank);
    if (found == job_snapshot_.snapshots.end()) return {};
    const Snapshot& own = found->second;
    const Entry* const last = own.last_call();
    if (last == nullptr) return ", and has made no call";
    return core::format(", and its last call was {} from {}:{}, {} before", own.title(*last),
                        last->file, last->line, core::Duration(own.now_ns - last->start_ns));
  }

  void write_conclusion(int asker) {
    std::string& out = diagnosis_.cause.text;
    const auto add = [&](const std::string& part) {
      out += core::format("{}{}", out.empty() ? "" : "; ", part);
    };
    std::map<Why, std::vector<int>> by_reason;
    for (const Blocker& blocker : direct_) by_reason[blocker.why].push_back(blocker.rank);
    for (const auto& [why, ranks] : by_reason)
      add(core::format("{} {}", name_ranks(ranks), description(why)));
    if (!cycle_.empty()) add("a wait cycle: " + cycle_text_);
    if (!causes_.empty()) add(cause_text_);

    std::set<int> culprits(cycle_.begin(), cycle_.end());
    std::map<std::string, std::vector<int>> others;
    for (const auto& [rank, condition] : causes_) {
      if (condition != unanswered) culprits.insert(rank);
      if (!listed_.contains(rank)) others[condition].push_back(rank);
    }
    for (const int rank : waiting_) {
      if (rank != asker && !culprits.contains(rank)) others["only waiting"].push_back(rank);
    }
    for (const auto& [condition, ranks] : others) {
      add(core::format("{}{}{}", name_ranks(ranks), ranks.size() == 1 ? " is " : " are ",
                       condition));
    }
    diagnosis_.cause.culprits.assign(culprits.begin(), culprits.end());
  }

  const JobSnapshot& job_snapshot_;
  Diagnosis diagnosis_;
  std::vector<Hop> path_;
  std::vector<Blocker> direct_;
  std::set<int> waiting_;
  std::map<int, std::string> causes_;
  std::set<int> listed_;
  std::string cause_text_;
  std::vector<int> cycle_;
  std::string cycle_text_;
};

}  // namespace

Diagnosis diagnose(const JobSnapshot& job_snapshot, const Snapshot& owner, const Entry& work) {
  return WaitGraphWalker(job_snapshot).run(owner, work);
}

Diagnosis diagnose_job(const JobSnapshot& job_snapshot, core::Duration least) {
  std::multimap<std::int64_t, const Snapshot*> by_start;
  for (const auto& [rank, own] : job_snapshot.snapshots) {
    const Entry* const wait = own.wait();
    if (wait == nullptr || own.now_ns - wait->start_ns < least.count()) continue;
    by_start.emplace(own.origin_unix_ns + wait->start_ns, &own);
  }
  for (const auto& [start, own] : by_start) {
    const Entry& wait = *own->wait();
    Diagnosis diagnosis = diagnose(job_snapshot, *own, wait);
    if (diagnosis.cause.text.empty()) continue;
    const std::int64_t until = wait.state == state::pending ? own->now_ns : wait.end_ns;
    diagnosis.cause.text =
        core::format("rank {} waited {} in {}: {}", own->rank,
                     core::Duration(until - wait.start_ns), own->title(wait), diagnosis.cause.text);
    return diagnosis;
  }
  return {};
}

}  // namespace tutti::trace
