// What a job does with the news from its control thread.

#include <utility>

#include "job/job.hpp"

namespace tutti::job {

using control::GossipMessage;
using core::ErrorInfo;

template <class Function>
void Job::attend(const Function& function) {
  const core::Lock lock(*services_.runtime);
  if (!closing_) function();
}

template <class Function>
void Job::update(const Function& function) {
  attend([&] {
    function();
    services_.runtime->wake();
  });
}

void Job::rendezvous(const std::shared_ptr<core::Reactor>& control,
                     const std::shared_ptr<core::Reactor>& events,
                     std::shared_ptr<os::BlockingPool> blocking_pool,
                     const control::PeerInfo& peer_info) {
  if (place_.size == 1) {
    set_peer_table({peer_info.incarnation, {peer_info}});
    connected_ = true;
    return;
  }
  const auto timer = [&](auto function) {
    return events->make_timer([weak = weak_from_this(), function] {
      if (const auto self = weak.lock()) self->attend(function);
    });
  };
  timeout_diagnoser_.attach(timer([this] { timeout_diagnoser_.advance(); }));
  link_failures_.attach(timer([this] { link_failures_.ping_peers(); }));
  recovery_waits_.attach(timer([this] { recovery_waits_.look(); }));
  control_plane_ = std::make_shared<control::ControlPlane>(control, events, weak_from_this());
  control_plane_->rendezvous(std::move(blocking_pool), place_, peer_info);
}

void Job::on_waiting(const ErrorInfo& cause) {
  update([&] { waiting_for_ = cause; });
}

void Job::on_rendezvous_failed(const ErrorInfo& cause) {
  update([&] { rendezvous_error_ = cause; });
}

void Job::on_nccl_key(const std::string& key) {
  update([&] { nccl_key_ = key; });
}

void Job::on_peer_table(const control::PeerTable& peer_table, int rank, std::uint64_t admitted_by) {
  update([&] {
    place_.rank = rank;
    set_peer_table(peer_table);
    if (admitted_by != 0) view_changes_.await(admitted_by_ = admitted_by);
  });
}

void Job::on_connected() {
  update([&] { connected_ = true; });
}

void Job::on_notice(const GossipMessage& notice) {
  using enum GossipMessage::Type;
  update([&] {
    switch (notice.type) {
      case cut_off:
      case GossipMessage::Type::ping: return;
      case straggler_query:
      case straggler_hint: return timeout_diagnoser_.on_notice(notice);
      case pong: timeout_diagnoser_.on_pong(notice.rank); [[fallthrough]];
      case link_failed: return link_failures_.on_notice(notice);
      case recovering:
      case decided:
      case refused: return view_changes_.on_notice(notice);
      case call_awaited:
        if (const auto call = control::decode<core::CallId>(notice.body))
          recovery_waits_.on_call_awaited(notice.rank, notice.group, *call);
        return;
      default: return on_membership_notice(notice);
    }
  });
}

/// One that says who is in the job or in a group, or what has become of a group.
void Job::on_membership_notice(const GossipMessage& notice) {
  using enum GossipMessage::Type;
  if (notice.type == aborted || notice.type == stopping)
    exit_reasons_.emplace(notice.rank, notice.cause);
  if (notice.type == stopping) return;
  update_half_closed(notice);
  if (notice.type <= aborted) {
    (notice.type == aborted ? aborts_ : gone_).emplace(notice.rank, notice);
    for (const auto& [id, group] : groups_) apply(notice, *group);
  } else if (core::GroupState* const group = find_group(notice.group)) {
    apply(notice, *group);
  } else if (setting_up()) {
    unclaimed_.push_back(notice);
  }
  // The first cause may lie in a group that has not failed. A replacement also hears old news.
  if (groups_.empty()) return;
  if (notice.type == lost) {
    dump_failure(core::text(name_of(notice.by_minority ? place_.rank : notice.rank), " ",
                            notice.cause.text));
  } else if (notice.type == aborted || notice.type == group_failed) {
    dump_failure(notice.cause.text);
  }
}

void Job::on_half_window_elapsed(const control::ViewChange& change) {
  update([&] { view_changes_.on_half_window_elapsed(change); });
}

void Job::on_lease(const control::Lease& lease) {
  attend([&] {
    latest_lease_ = lease;
    if (lease.missing.empty()) leased_until_ = lease.until;
  });
}

void Job::on_heartbeat(core::Duration interval) {
  attend([&] {
    for (const auto& [id, group] : groups_) {
      if (group->device != no_gpu) check_calls(*group);
      group->compare_refusals();
    }
    transport_->check_links(
        interval, control::link_timeout(peer_table_.peers[static_cast<std::size_t>(place_.rank)]));
    timeout_diagnoser_.look_for_stalls();
  });
}

void Job::on_offer(const std::vector<control::PeerInfo>& peer_infos) {
  attend([&] { view_changes_.on_offer(peer_infos); });
}

void Job::answer(int rank, const PeerMessage& question) {
  if (question.type == PeerMessage::Type::dump)
    services_.dump_writer->write(dump("`tutti status` asked for it"));
  services_.executor_probe->probe(
      [self = shared_from_this(), rank, number = question.number](bool blocked) {
        trace::Snapshot own = self->snapshot(trace::Recorder::Depth::summary);
        own.loop_blocked = blocked;
        self->send(rank, {PeerMessage::Type::answer, number, control::encode(std::move(own))});
      });
}

void Job::on_peer_message(int rank, control::Frame frame) {
  const auto message = control::decode<PeerMessage>(frame);
  if (!message) return;
  if (message->type == PeerMessage::Type::answer) {
    return attend([&] { timeout_diagnoser_.on_answer(rank, message->number, message->body); });
  }
  if (message->type == PeerMessage::Type::call_awaited) {
    const auto call = control::decode<core::CallId>(message->body);
    return attend([&] {
      if (call && rank >= 0) recovery_waits_.on_call_awaited(rank, message->number, *call);
    });
  }
  if (message->type != PeerMessage::Type::calls) return attend([&] { answer(rank, *message); });
  const auto notes = control::decode<std::vector<core::SignatureReport>>(message->body);
  attend([&] {
    if (notes) signature_exchange_.on_peer_message(rank, *notes);
    if (services_.runtime->busy()) services_.runtime->wake();
  });
}

void Job::on_peer_messages_lost(int rank) {
  attend([&] {
    if (!signature_exchange_.addressees().contains(rank)) return;
    link_failures_.report(
        rank, {control::LinkProblem::Kind::broken, "broke, which checks their calls on the GPU"});
  });
}

void Job::on_data_link(int rank, control::DataLink link) {
  update([&] {
    const auto wake = [weak = std::weak_ptr(services_.runtime)] {
      if (const auto runtime = weak.lock()) {
        const core::Lock lock(*runtime);
        runtime->wake();
      }
    };
    core::Reactor& loop = *services_.loop;
    if (link.memory) signature_exchange_.note_shared_link(rank);
    transport_->attach(
        rank, link.memory
                  ? host::make_shm_link(loop, std::move(link.socket), std::move(link.memory),
                                        place_.rank < rank, wake)
                  : host::make_tcp_link(loop, std::move(link.socket), std::move(link.tls), wake));
    if (!link.why_no_memory.empty() && !std::exchange(warned_of_tcp_, true)) {
      services_.runtime->log(
          LogLevel::warning,
          core::text("rank ", place_.rank, " reaches rank ", rank,
                     " by TCP, which is slower than shared memory: ", link.why_no_memory,
                     "; TUTTI_TRANSPORT=tcp accepts that in silence"));
    }
  });
}

void Job::on_data_link_failed(int rank, const control::LinkProblem& problem) {
  update([&] {
    link_failures_.report(rank, problem);
    transport_->give_up(rank, problem.text);
  });
}

void Job::on_closed() {
  const core::Lock lock(*services_.runtime);
  closed_ = true;
  services_.runtime->wake();
}

}  // namespace tutti::job
