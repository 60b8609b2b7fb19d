#include <unistd.h>

#include <algorithm>
#include <numeric>

#include "control/sharing.hpp"
#include "core/ending.hpp"
#include "loop/set_up.hpp"
#include "os/machine.hpp"
#include "os/random.hpp"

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
    return !job->met() && !job->closing() && other.rank == place.rank &&
           other.venue.describe() == place.venue.describe();
  });
}

Card own_card(const core::Runtime& runtime, const JoinOptions& options, const Placement& place,
              std::span<const int> cpus) {
  return {
      .rank = place.rank,
      .slot = place.rank,
      .size = place.size,
      .host = os::host_name(),
      .pid = ::getpid(),
      .has_device = options.device != no_gpu,
      .liveness_ns = runtime.options()
                         .liveness_timeout.value_or(EngineOptions{}.liveness_timeout.value_or({}))
                         .count(),
      .transport = place.transport,
      .reproducible = options.reproducible,
      .strict = options.strict,
      .encrypts_data = place.encrypts_data,
      .machine = os::this_machine(),
      .first_cpu = cpus.empty() ? 0 : cpus.front(),
      .ticket = os::random_id(),
      .launch = place.launch};
}

core::GroupInfo world_info(const Job& job, const JoinOptions& options) {
  const Placement& place = job.place();
  const std::vector<Card>& cards = job.roster().cards;
  const Card& own = cards[static_cast<std::size_t>(place.rank)];
  const auto lower = std::span(cards).first(static_cast<std::size_t>(std::min(own.slot, own.rank)));
  const JoinOptions defaults;
  core::GroupInfo info;
  info.id = 1;
  info.name = options.name.empty() ? JoinOptions{}.name : options.name;
  info.nccl = options.nccl;
  info.is_world = true;
  info.on_loopback = !place.is_part_of_more && (cards.size() == 1 || own.endpoint.is_loopback());
  info.rank = place.rank;
  info.local_rank =
      place.local_rank.value_or(static_cast<int>(std::ranges::count(lower, own.host, &Card::host)));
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
  const Placement& place = job.place();
  cause.text = text("rank ", place.rank, " (by ", place.source, ") timed out after ", work.timeout,
                    ": ", cause.text);
  return cause;
}

/// Notes the device in `world`, or says why this rank cannot use it.
core::Fault take_device(const nccl::Device& device, int wanted, core::GroupInfo& world) {
  if (const core::Fault& fault = device.fault()) return fault;
  const bool open = device.state() == nccl::Device::State::open;
  if (open && !device.is(wanted, world.local_rank)) {
    return core::invalid("was given device ", wanted, ", but its engine uses GPU ",
                         device.ordinal(), "; make an Engine for each GPU");
  }
  world.device = open ? device.ordinal() : wanted;
  return {};
}

Routine found(EngineState& engine, WorkRef work, std::shared_ptr<Job> job, JoinOptions options) {
  const auto world = job->add_group(world_info(*job, options));
  if (const core::Fault fault = control::check_transports(job->roster().cards)) {
    world->fail(*fault);
  } else if (options.device != no_gpu) {
    const auto device = engine.open_device(options.device, world->local_rank);
    // Even if the world has failed, since the group that follows it needs the device.
    while (device->opening() && !work->interrupted) co_await Procedures::change();
    if (const core::Fault fault = take_device(*device, options.device, *world)) {
      core::interrupt(*work, job->blame_self(fault->code, fault->text));
    }
  }
  for (Routine step = establish(engine, work, job, world); step.resume();) {
    co_await Procedures::change();
  }
  if (!world->established) job->close(goodbye_patience);
}

Routine replace(EngineState& engine, WorkRef work, std::shared_ptr<Job> job, JoinOptions options) {
  core::GroupInfo world = world_info(*job, options);
  if (options.device != no_gpu) {
    const auto device = engine.open_device(options.device, world.local_rank);
    while (device->opening() && !work->interrupted) co_await Procedures::change();
    if (const core::Fault fault = take_device(*device, options.device, world)) {
      core::interrupt(*work, job->blame_self(fault->code, fault->text));
    }
  }
  for (Routine step = be_admitted(engine, work, job, world); step.resume();) {
    co_await Procedures::change();
  }
}

Routine join(EngineState& engine, WorkRef work, JoinOptions options, Placement place) {
  const std::string name(core::clip(options.name, core::GroupInfo::max_name));
  options.name = name;  // This runs within the call.
  while (store_is_busy(engine, place) && !work->interrupted) co_await Procedures::change();
  const auto job = engine.add_job(place);
  job->begin_set_up();
  const std::vector<int> cpus = os::allowed_cpus();
  const Card card = own_card(engine.runtime(), options, place, cpus);
  if (!work->interrupted)
    job->meet(engine.control(), engine.events(), engine.helpers().shared_from_this(), card);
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

  if (control::is_crowded(job->roster().cards, card, cpus)) engine.runtime().crowded = true;
  Routine rest = (job->admitted_by() == 0 ? found : replace)(engine, work, job, options);
  while (rest.resume()) co_await Procedures::change();
}

}  // namespace

void start_join(EngineState& engine, core::Lock& lock, WorkState& work, const JoinOptions& options,
                const Placement& place) {
  if (const core::Fault refusal = engine.refusal() ? engine.refusal() : engine.start_threads()) {
    engine.runtime().finish(work, work.make_error(*refusal));
    return;
  }
  engine.runtime().track(work);
  engine.procedures().start(lock, work, join(engine, WorkRef(work), options, place));
  engine.wake();
}

}  // namespace tutti::loop
