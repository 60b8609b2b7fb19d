#include "job/job_events.hpp"

#include <utility>

#include "job/job.hpp"

namespace tutti::job {

using control::GossipMessage;
using core::ErrorInfo;

template <class Function>
void JobEvents::locked(const Function& function) {
  const core::Lock lock(*job_.services_.runtime);
  if (!job_.closing()) function();
}

template <class Function>
void JobEvents::update(const Function& function) {
  locked([&] {
    function();
    job_.services_.runtime->wake();
  });
}

std::unique_ptr<core::Timer> JobEvents::make_timer(core::Reactor& reactor,
                                                   std::function<void()> function) {
  return reactor.make_timer([this, job = job_.weak_from_this(), function = std::move(function)] {
    if (const auto alive = job.lock()) locked(function);
  });
}

void JobEvents::on_waiting(const ErrorInfo& cause) {
  update([&] { job_.join_state_.waiting_for = cause; });
}

void JobEvents::on_rendezvous_failed(const ErrorInfo& cause) {
  update([&] { job_.join_state_.error = cause; });
}

void JobEvents::on_nccl_key(const std::string& key) {
  update([&] { job_.join_state_.nccl_key = key; });
}

void JobEvents::on_peer_table(const control::PeerTable& peer_table, int rank,
                              std::uint64_t admitted_by) {
  update([&] {
    job_.join_state_.config.rank = rank;
    job_.set_peer_table(peer_table);
    if (admitted_by != 0) job_.view_changes_.await(job_.join_state_.admitted_by = admitted_by);
  });
}

void JobEvents::on_connected() {
  update([&] { job_.join_state_.connected = true; });
}

void JobEvents::on_notice(const GossipMessage& notice) {
  update([&] {
    dispatch(notice);
    job_.close_unused_groups(notice);
  });
}

void JobEvents::dispatch(const GossipMessage& notice) {
  using enum GossipMessage::Type;
  switch (notice.type) {
    case lost:
      job_.registry_.on_rank_gone(notice);
      job_.view_changes_.announce_replacements();
      return dump_failure(core::format("{} {}",
                                       job_.name_of(notice.by_minority ? job_.rank() : notice.rank),
                                       notice.cause.text));
    case exited:
      job_.registry_.on_rank_gone(notice);
      return job_.view_changes_.announce_replacements();
    case aborted:
      job_.exit_reasons_.emplace(notice.rank, notice.cause);
      job_.registry_.on_rank_aborted(notice);
      return dump_failure(notice.cause.text);
    case stopping: job_.exit_reasons_.emplace(notice.rank, notice.cause); return;
    case group_failed:
      job_.registry_.on_group_notice(notice);
      return dump_failure(notice.cause.text);
    case group_left:
    case group_unused:
    case call_refused: return job_.registry_.on_group_notice(notice);
    case call_awaited:
      if (const auto call = control::decode<core::CallId>(notice.body))
        job_.recovery_waits_.on_call_awaited(notice.rank, notice.group, *call);
      return;
    case recovering:
    case decided:
    case refused: return job_.view_changes_.on_notice(notice);
    case straggler_query:
    case straggler_hint: return job_.timeout_diagnoser_.on_notice(notice);
    case pong: job_.timeout_diagnoser_.on_pong(notice.rank); [[fallthrough]];
    case link_failed: return job_.link_failures_.on_notice(notice);
    case cut_off:
    case ping: return;
  }
}

// Dumps even if no group has failed here, since the root cause may lie in another rank's group. But
// not while there is no group, since a replacement gets old notices then.
void JobEvents::dump_failure(const std::string& reason) {
  if (!job_.groups().empty()) job_.tracer_.dump_failure(reason);
}

void JobEvents::on_half_window_elapsed(const control::ViewChange& change) {
  update([&] { job_.view_changes_.on_half_window_elapsed(change); });
}

void JobEvents::on_lease(const control::Lease& lease) {
  locked([&] {
    job_.latest_lease_ = lease;
    if (lease.missing.empty()) job_.leased_until_ = lease.until;
  });
}

void JobEvents::on_heartbeat(core::Duration interval) {
  locked([&] {
    job_.services_.runtime->flush_record();  // The latest work has a handle to its group.
    for (const auto& [id, group] : job_.groups()) {
      if (group->device != no_gpu) job_.check_calls(*group);
      group->compare_refusals();
    }
    job_.transport_->check_links(interval,
                                 control::link_timeout(job_.join_state_.peer(job_.rank())));
    job_.timeout_diagnoser_.look_for_stalls();
  });
}

void JobEvents::on_candidates(const std::vector<control::PeerInfo>& peer_infos) {
  locked([&] { job_.view_changes_.on_candidates(peer_infos); });
}

void JobEvents::on_peer_message(int rank, control::Frame frame) {
  const auto message = control::decode<PeerMessage>(frame);
  if (!message) return;
  if (message->type == PeerMessage::Type::answer) {
    return locked([&] { job_.timeout_diagnoser_.on_answer(rank, message->number, message->body); });
  }
  if (message->type == PeerMessage::Type::call_awaited) {
    const auto call = control::decode<core::CallId>(message->body);
    return locked([&] {
      if (call && rank >= 0) job_.recovery_waits_.on_call_awaited(rank, message->number, *call);
    });
  }
  if (message->type != PeerMessage::Type::calls)
    return locked([&] { job_.tracer_.answer(rank, *message); });
  const auto reports = control::decode<std::vector<core::SignatureReport>>(message->body);
  locked([&] {
    if (reports) job_.signature_exchange_.on_peer_message(rank, *reports);
    if (job_.services_.runtime->busy()) job_.services_.runtime->wake();
  });
}

void JobEvents::on_peer_messages_lost(int rank) {
  locked([&] {
    if (!job_.signature_exchange_.addressees().contains(rank)) return;
    job_.link_failures_.report(
        rank, {control::LinkProblem::Kind::broken, "broke, which checks their calls on the GPU"});
  });
}

void JobEvents::on_data_link(int rank, control::DataLink link) {
  update([&] {
    const core::Reactor::Callback wake = job_.waker();
    core::Reactor& loop = *job_.services_.loop;
    if (link.memory) job_.signature_exchange_.note_shared_link(rank);
    job_.transport_->attach(
        rank, link.memory
                  ? host::make_shm_link(loop, std::move(link.socket), std::move(link.memory),
                                        job_.rank() < rank, wake)
                  : host::make_tcp_link(loop, std::move(link.socket), std::move(link.tls), wake));
    if (!link.why_no_memory.empty() && !std::exchange(warned_of_tcp_, true)) {
      job_.services_.runtime->log(
          LogLevel::warning,
          core::format("rank {} reaches rank {} by TCP, which is slower than shared memory: {}; "
                       "TUTTI_TRANSPORT=tcp accepts that in silence",
                       job_.rank(), rank, link.why_no_memory));
    }
  });
}

void JobEvents::on_data_link_failed(int rank, const control::LinkProblem& problem) {
  update([&] {
    job_.link_failures_.report(rank, problem);
    job_.transport_->give_up(rank, problem.text);
  });
}

void JobEvents::on_closed() {
  const core::Lock lock(*job_.services_.runtime);
  job_.phase_ = job_.closing() ? Job::Phase::closed : Job::Phase::crashed;
  job_.services_.runtime->wake();
}

}  // namespace tutti::job
