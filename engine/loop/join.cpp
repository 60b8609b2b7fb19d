#include <unistd.h>

#include <algorithm>
#include <numeric>

#include "control/sharing.hpp"
#include "loop/set_up.hpp"
#include "os/machine.hpp"

namespace tutti::loop {
namespace {

using control::Card;
using control::Placement;
using core::Cause;
using core::Routine;
using core::text;
using core::WorkRef;
using core::WorkState;

/// Two joins at one store take turns, or the store would see this rank twice.
bool store_is_busy(const EngineState& engine, const Placement& place) {
  return std::ranges::any_of(engine.jobs(), [&](const auto& job) {
    const Placement& other = job->place();
    return !job->met() && !job->closing() && other.port == place.port && other.host == place.host &&
           other.rank == place.rank;
  });
}

Card own_card(const core::Runtime& runtime, const JoinOptions& options, const Placement& place,
              std::span<const int> cpus) {
  return {
      .rank = place.rank,
      .size = place.size,
      .host = os::host_name(),
      .pid = ::getpid(),
      .has_device = options.device != no_gpu,
      .liveness_ns = runtime.options()
                         .liveness_timeout.value_or(EngineOptions{}.liveness_timeout.value_or({}))
                         .count(),
      .transport = place.transport,
      .reproducible = options.reproducible,
      .kernel = os::kernel_id(),
      .network = os::network_id(),
      .first_cpu = cpus.empty() ? 0 : cpus.front()};
}

core::GroupInfo world_info(const Job& job, const JoinOptions& options) {
  const Placement& place = job.place();
  const std::vector<Card>& cards = job.roster().cards;
  const auto self = cards.begin() + place.rank;
  const JoinOptions defaults;
  core::GroupInfo info;
  info.id = 1;
  info.name = "world";
  info.rank = place.rank;
  info.local_rank = place.local_rank.value_or(
      static_cast<int>(std::ranges::count(cards.begin(), self, self->host, &Card::host)));
  info.members.resize(cards.size());
  std::iota(info.members.begin(), info.members.end(), 0);
  info.op_timeout = options.op_timeout.value_or(defaults.op_timeout.value_or({}));
  info.cancel_grace = options.cancel_grace.value_or(defaults.cancel_grace.value_or({}));
  return info;
}

Cause meeting_failure(const WorkState& work, const Job& job) {
  if (const core::Fault& fault = job.meeting_fault()) return *fault;
  if (work.verdict) return *work.verdict;
  Cause cause = job.waiting_for();
  cause.text = text("rank ", job.place().rank, " timed out after ", work.timeout, ": ", cause.text);
  return cause;
}

Routine open_device(EngineState& engine, const WorkState& work, core::GroupState& world,
                    int wanted) {
  const auto device = engine.open_device(wanted, world.local_rank);
  while (device->state() == nccl::Device::State::opening && !work.interrupted && !world.failure()) {
    co_await Procedures::change();
  }
  if (const core::Fault& fault = device->fault()) {
    world.fail(world.blame(world.rank, fault->code, fault->text));
  } else if (device->state() != nccl::Device::State::open) {
    world.device = wanted;
  } else if (device->is(wanted, world.local_rank)) {
    world.device = device->ordinal();
  } else {
    world.fail(world.blame(world.rank, Errc::invalid_argument,
                           text("was given device ", wanted, ", but its engine uses GPU ",
                                device->ordinal(), "; make an Engine for each GPU")));
  }
}

Routine join(EngineState& engine, WorkRef work, JoinOptions options, Placement place) {
  while (store_is_busy(engine, place) && !work->interrupted) co_await Procedures::change();
  const auto job = engine.add_job(place);
  job->begin_set_up();
  const std::vector<int> cpus = os::allowed_cpus();
  const Card card = own_card(engine.runtime(), options, place, cpus);
  if (!work->interrupted) job->meet(engine.control(), engine.helpers().shared_from_this(), card);
  while (!job->met() && !job->meeting_fault() && !work->interrupted) co_await Procedures::change();
  if (!job->met()) {
    const Cause cause = meeting_failure(*work, *job);
    engine.runtime().finish(*work, work->make_error(cause));
    job->end_set_up();
    // After a deadline or a cancellation this rank may try again, so the others wait on.
    const bool final = work->interrupted && cause.code == Errc::aborted;
    job->close(goodbye_patience, final ? core::Fault(cause) : core::Fault());
    co_return;
  }

  const auto world = job->add_group(world_info(*job, options));
  if (control::is_crowded(job->roster().cards, card, cpus)) engine.runtime().crowded = true;
  if (const core::Fault fault = control::check_transports(job->roster().cards)) {
    world->fail(*fault);
  } else if (options.device != no_gpu) {
    for (Routine step = open_device(engine, *work, *world, options.device); step.resume();) {
      co_await Procedures::change();
    }
  }
  for (Routine step = establish(engine, work, job, world); step.resume();) {
    co_await Procedures::change();
  }
  if (!world->established) job->close(goodbye_patience);
}

}  // namespace

void start_join(EngineState& engine, core::Lock& lock, WorkState& work, const JoinOptions& options,
                const Placement& place) {
  if (const core::Fault& refusal = engine.refusal()) {
    engine.runtime().finish(work, work.make_error(*refusal));
    return;
  }
  engine.control();
  engine.runtime().track(work);
  engine.procedures().start(lock, join(engine, WorkRef(work), options, place));
  engine.wake();
}

}  // namespace tutti::loop
