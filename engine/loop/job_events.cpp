// What a job does with the news from its control thread.

#include <utility>

#include "loop/job.hpp"

namespace tutti::loop {

using control::Notice;
using core::Cause;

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

void Job::meet(const std::shared_ptr<core::Reactor>& control,
               const std::shared_ptr<core::Reactor>& events, std::shared_ptr<os::Helpers> helpers,
               const control::Card& card) {
  if (place_.size == 1) {
    set_roster({card.ticket, {card}});
    connected_ = true;
    return;
  }
  const auto alarm = [&](auto function) {
    return events->make_alarm([weak = weak_from_this(), function] {
      if (const auto self = weak.lock()) self->attend(function);
    });
  };
  inquiries_.attach(alarm([this] { inquiries_.advance(); }));
  link_failures_.attach(alarm([this] { link_failures_.ping_peers(); }));
  recovery_waits_.attach(alarm([this] { recovery_waits_.look(); }));
  node_ = std::make_shared<control::Node>(control, events, weak_from_this());
  node_->meet(std::move(helpers), place_, card);
}

void Job::on_waiting(const Cause& cause) {
  update([&] { waiting_for_ = cause; });
}

void Job::on_meeting_failed(const Cause& cause) {
  update([&] { meeting_fault_ = cause; });
}

void Job::on_nccl_key(const std::string& key) {
  update([&] { nccl_key_ = key; });
}

void Job::on_roster(const control::Roster& roster, int rank, std::uint64_t admitted_by) {
  update([&] {
    place_.rank = rank;
    set_roster(roster);
    if (admitted_by != 0) motions_.await(admitted_by_ = admitted_by);
  });
}

void Job::on_connected() {
  update([&] { connected_ = true; });
}

void Job::on_notice(const Notice& notice) {
  using enum Notice::Type;
  update([&] {
    switch (notice.type) {
      case cut_off:
      case Notice::Type::ping: return;
      case inquiry:
      case lead: return inquiries_.on_notice(notice);
      case pong: inquiries_.on_pong(notice.rank); [[fallthrough]];
      case link_failed: return link_failures_.on_notice(notice);
      case recovering:
      case decided:
      case refused: return motions_.on_notice(notice);
      case call_awaited:
        if (const auto call = control::decode<core::CallId>(notice.body))
          recovery_waits_.on_call_awaited(notice.rank, notice.group, *call);
        return;
      default: return on_membership_notice(notice);
    }
  });
}

/// One that says who is in the job or in a group, or what has become of a group.
void Job::on_membership_notice(const Notice& notice) {
  using enum Notice::Type;
  if (notice.type == aborted || notice.type == stopping)
    last_words_.emplace(notice.rank, notice.cause);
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

void Job::on_hurry(const control::Motion& motion) {
  update([&] { motions_.on_hurry(motion); });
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
        interval, control::link_timeout(roster_.cards[static_cast<std::size_t>(place_.rank)]));
    inquiries_.look_for_stalls();
  });
}

void Job::on_offer(const std::vector<control::Card>& cards) {
  attend([&] { motions_.on_offer(cards); });
}

void Job::answer(int rank, const Letter& question) {
  if (question.type == Letter::Type::dump)
    services_.dumper->write(dump("`tutti status` asked for it"));
  services_.pulse->take([self = shared_from_this(), rank, number = question.number](bool blocked) {
    trace::Snapshot own = self->snapshot(trace::Recorder::Depth::glance);
    own.loop_blocked = blocked;
    self->send(rank, {Letter::Type::answer, number, control::encode(std::move(own))});
  });
}

void Job::on_letter(int rank, control::Frame frame) {
  const auto letter = control::decode<Letter>(frame);
  if (!letter) return;
  if (letter->type == Letter::Type::answer) {
    return attend([&] { inquiries_.on_answer(rank, letter->number, letter->body); });
  }
  if (letter->type == Letter::Type::call_awaited) {
    const auto call = control::decode<core::CallId>(letter->body);
    return attend([&] {
      if (call && rank >= 0) recovery_waits_.on_call_awaited(rank, letter->number, *call);
    });
  }
  if (letter->type != Letter::Type::calls) return attend([&] { answer(rank, *letter); });
  const auto notes = control::decode<std::vector<core::CheckNote>>(letter->body);
  attend([&] {
    if (notes) check_notes_.on_letter(rank, *notes);
    if (services_.runtime->busy()) services_.runtime->wake();
  });
}

void Job::on_letters_lost(int rank) {
  attend([&] {
    if (!check_notes_.addressees().contains(rank)) return;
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
    if (link.memory) check_notes_.note_shared_link(rank);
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

}  // namespace tutti::loop
