#include "job/timeout_diagnoser.hpp"

#include <algorithm>

#include "core/cancellation.hpp"
#include "core/util/hash.hpp"
#include "job/job.hpp"

namespace tutti::job {
namespace {

using namespace std::chrono_literals;
using control::GossipMessage;
using core::WorkState;

constexpr std::size_t max_hints = 8;
/// The limit on inquiries for timeouts, and again for warnings. Each scans all groups with the
/// lock.
constexpr int max_open = 16;
constexpr std::size_t max_pings = 8;
/// A question fills a jumbo frame, so that a rank that only small packets reach counts as silent.
constexpr std::size_t question_bytes = 9000;
/// A rank that has not answered by then is pinged through the other ranks, to see if it is running.
constexpr core::Duration ping_after = executor::ExecutorProbe::timeout * 5 / 4;

/// The body of a `straggler_query`: a group, 1 for device or 0 for host, and a collective's number.
using StragglerQuery = std::array<std::uint64_t, 3>;

}  // namespace

bool TimeoutDiagnoser::begin(WorkState& work) {
  if (work.group->size() == 1 || !timer_) return false;
  const bool under_way = std::ranges::any_of(open_, [&](const Inquiry& each) {
    return each.work->group == work.group && !each.only_warns && !each.work->done;
  });
  if (under_way) return true;
  if (!can_open(false)) return false;
  open(work, false);
  return true;
}

bool TimeoutDiagnoser::can_open(bool only_warns) const {
  return std::ranges::count(open_, only_warns, &Inquiry::only_warns) < max_open;
}

void TimeoutDiagnoser::look_for_stalls() {
  const core::TimePoint now = core::Clock::now();
  for (const auto& [id, group] : job_.groups()) {
    WorkState* const oldest = group->operations().find(
        [](const WorkState& work) { return work.timeout != core::Duration::max(); });
    if (oldest == nullptr || oldest->deadline_error || group->failure() || group->size() == 1 ||
        group->warned_of_stall_at >= oldest->started || now - oldest->started < 1s ||
        oldest->deadline - now > oldest->timeout / 2) {
      continue;
    }
    if (!can_open(true)) return;
    group->warned_of_stall_at = now;
    open(*oldest, true);
  }
}

void TimeoutDiagnoser::open(WorkState& work, bool only_warns) {
  Inquiry& inquiry = open_.emplace_back(Inquiry{++last_number_, core::WorkRef(work), only_warns,
                                                core::Clock::now() + core::inquiry_time,
                                                job_.tracer().recorder().describe_pending(work)});
  inquiry.job_snapshot.add(job_.tracer().snapshot(trace::Recorder::Depth::summary));
  inquiry.job_snapshot.names = *work.group->process_names;
  timer_->post();  // Posted, since the group must not fail within this call.
}

void TimeoutDiagnoser::on_answer(int rank, std::uint64_t number, control::Frame body) {
  const auto inquiry = std::ranges::find(open_, number, &Inquiry::number);
  auto snapshot = control::decode<trace::Snapshot>(body);
  if (inquiry == open_.end() || !snapshot || snapshot->rank != rank) return;
  inquiry->job_snapshot.add(std::move(*snapshot));
  inquiry->job_snapshot.spread = core::Clock::now() - (inquiry->deadline - core::inquiry_time);
  advance();
}

void TimeoutDiagnoser::on_pong(int rank) {
  for (Inquiry& inquiry : open_) {
    if (inquiry.pinged.contains(rank)) inquiry.running.insert(rank);
  }
}

void TimeoutDiagnoser::on_notice(const GossipMessage& notice) {
  if (notice.type == GossipMessage::Type::straggler_hint) {
    if (hints_.size() == max_hints) hints_.pop_front();
    hints_.push_back(notice.rank);
    return advance();
  }
  const auto [id, order, number] =
      control::decode<StragglerQuery>(notice.body).value_or(StragglerQuery{});
  const core::GroupState* const group = job_.find_group(id);
  if (group == nullptr || group->sequencer().issued().at(order % 2) >= number) return;
  job_.publish(
      {.type = GossipMessage::Type::straggler_hint, .rank = job_.rank(), .group = notice.group});
}

void TimeoutDiagnoser::advance() {
  open_.remove_if([this](Inquiry& inquiry) { return advance(inquiry); });
  if (!open_.empty())
    timer_->set(std::min(open_.front().deadline, core::Clock::now() + (ping_after / 4)));
}

void TimeoutDiagnoser::ping_unanswered(Inquiry& inquiry) {
  const core::TimePoint now = core::Clock::now();
  for (const auto& [rank, when] : inquiry.asked) {
    if (inquiry.pinged.size() < max_pings && now - when >= ping_after &&
        !inquiry.job_snapshot.covers(rank) && inquiry.pinged.insert(rank).second) {
      job_.ping(rank);
    }
  }
}

core::MaybeError TimeoutDiagnoser::note_silence(Inquiry& inquiry) const {
  const core::TimePoint now = core::Clock::now();
  std::vector<int> unheard;
  for (const auto& [rank, when] : inquiry.asked) {
    if (now - when <= executor::ExecutorProbe::timeout * 3 / 2 || inquiry.job_snapshot.covers(rank))
      continue;
    inquiry.job_snapshot.absent[rank] = inquiry.running.contains(rank) ? "unanswered" : "silent";
    unheard.push_back(rank);
  }
  if (2 * unheard.size() <= inquiry.asked.size() + 1) return {};
  return job_.error_by_self(
      Errc::timed_out,
      core::format("is cut off, or most ranks are frozen: it hears nothing from {}",
                   core::name_ranks(unheard)));
}

bool TimeoutDiagnoser::advance(Inquiry& inquiry) {
  if (inquiry.work->done || inquiry.work->group->failure()) return true;
  trace::JobSnapshot& job_snapshot = inquiry.job_snapshot;
  const bool over = core::Clock::now() >= inquiry.deadline;
  if (!over) {
    ping_unanswered(inquiry);
  } else if (const core::MaybeError cut_off = note_silence(inquiry)) {
    conclude(inquiry, *cut_off);
    return true;
  }
  const trace::Diagnosis diagnosis =
      diagnose(job_snapshot, job_snapshot.snapshots.at(job_.rank()), inquiry.entry);
  if (over || diagnosis.cause.code == Errc::mismatch ||
      (diagnosis.unknown.empty() && diagnosis.unsearched.empty())) {
    conclude(inquiry, diagnosis.cause);
    return true;
  }

  // If the chain of waits leads to further ranks, ask all, since one by one may take too long.
  const auto size = static_cast<int>(job_.peer_table().peers.size());
  const bool leads_on =
      !inquiry.asked.empty() && !std::ranges::all_of(diagnosis.unknown, [&](int rank) {
        return inquiry.asked.contains(rank);
      });
  for (int rank = 0; leads_on && size <= trace::max_ranks_asked && rank < size; ++rank) {
    ask(inquiry, rank);
  }
  for (const int rank : diagnosis.unknown) ask(inquiry, rank);
  for (const trace::Entry* work : diagnosis.unsearched) search(inquiry, *work);
  return false;
}

void TimeoutDiagnoser::ask(Inquiry& inquiry, int rank) {
  if (inquiry.job_snapshot.covers(rank) || !inquiry.asked.emplace(rank, core::Clock::now()).second)
    return;
  job_.send(rank, {PeerMessage::Type::question, inquiry.number, control::Bytes(question_bytes)});
}

// However many ranks ask and answer at once, each of the two notices floods the job only once.
void TimeoutDiagnoser::search(Inquiry& inquiry, const trace::Entry& work) {
  const std::uint64_t key =
      core::mix(work.group.value, work.on_device(), work.number, inquiry.only_warns);
  if (inquiry.searches.insert(key).second) {
    job_.publish({.type = GossipMessage::Type::straggler_query,
                  .rank = job_.rank(),
                  .group = key,
                  .body = control::encode(
                      StragglerQuery{work.group.value, work.on_device() ? 1U : 0U, work.number})});
  }
  for (const int rank : hints_) ask(inquiry, rank);
}

void TimeoutDiagnoser::conclude(const Inquiry& inquiry, const core::ErrorInfo& found) {
  WorkState& work = *inquiry.work;
  if (inquiry.only_warns) {
    if (found.text.empty()) return;
    return work.runtime->log(
        LogLevel::warning,
        core::format("{} on '{}' has waited {} of its {}: {}", work.title(), work.group->name,
                     core::Clock::now() - work.started, work.timeout, found.text));
  }
  core::ErrorInfo cause = found.code == Errc::mismatch ? found : *work.deadline_error;
  if (found.code != Errc::mismatch && !found.text.empty()) {
    cause.text += ": " + found.text;
    cause.culprits = found.culprits;
  }
  work.group->fail(std::move(cause));
}

}  // namespace tutti::job
