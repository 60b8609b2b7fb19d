#include <unistd.h>

#include <algorithm>
#include <numeric>

#include "control/shm_policy.hpp"
#include "core/cancellation.hpp"
#include "lifecycle/group_init.hpp"
#include "os/machine.hpp"
#include "os/random.hpp"

namespace tutti::lifecycle {
namespace {

using control::LaunchConfig;
using control::PeerInfo;
using core::ErrorInfo;
using core::Task;
using core::WorkRef;
using core::WorkState;

/// Two joins at one store take turns, or the store would see this rank twice.
bool store_is_busy(const EngineState& engine, const LaunchConfig& config) {
  return std::ranges::any_of(engine.jobs(), [&](const auto& job) {
    const LaunchConfig& other = job->config();
    return !job->join_state().has_peer_table() && !job->closing() && other.rank == config.rank &&
           other.locator.describe() == config.locator.describe();
  });
}

PeerInfo own_info(const core::Runtime& runtime, const JoinOptions& options,
                  const LaunchConfig& config, std::span<const int> cpus) {
  return {
      .rank = config.rank,
      .launch_rank = config.rank,
      .size = config.size,
      .host = os::host_name(),
      .pid = ::getpid(),
      .has_device = options.device != no_gpu,
      .liveness_ns = runtime.options()
                         .liveness_timeout.value_or(EngineOptions{}.liveness_timeout.value_or({}))
                         .count(),
      .transport = config.transport,
      .reproducible = options.reproducible,
      .strict = options.strict,
      .encrypts_data = config.encrypts_data,
      .machine = os::this_machine(),
      .first_cpu = cpus.empty() ? 0 : cpus.front(),
      .incarnation = os::random_id(),
      .launch = config.launch};
}

core::GroupInfo world_info(const job::Job& job, const JoinOptions& options) {
  const LaunchConfig& config = job.config();
  const std::vector<PeerInfo>& peer_infos = job.peer_table().peers;
  const PeerInfo& own = peer_infos[static_cast<std::size_t>(config.rank)];
  const auto lower =
      std::span(peer_infos).first(static_cast<std::size_t>(std::min(own.launch_rank, own.rank)));
  const JoinOptions defaults;
  core::GroupInfo info;
  info.id = 1;
  info.name = options.name.empty() ? JoinOptions{}.name : options.name;
  info.nccl = options.nccl;
  info.is_world = true;
  info.on_loopback =
      !config.is_part_of_more && (peer_infos.size() == 1 || own.endpoint.is_loopback());
  info.rank = config.rank;
  info.local_rank = config.local_rank.value_or(
      static_cast<int>(std::ranges::count(lower, own.host, &PeerInfo::host)));
  info.members.resize(peer_infos.size());
  std::iota(info.members.begin(), info.members.end(), 0);
  info.op_timeout = options.op_timeout.value_or(defaults.op_timeout.value_or({}));
  info.cancel_grace = options.cancel_grace.value_or(defaults.cancel_grace.value_or({}));
  return info;
}

ErrorInfo rendezvous_failure(const WorkState& work, const job::Job& job) {
  if (const core::MaybeError& fault = job.join_state().error) return *fault;
  if (work.deadline_error) return *work.deadline_error;
  ErrorInfo cause = job.join_state().waiting_for;
  const LaunchConfig& config = job.config();
  cause.text = core::format("rank {} (by {}) timed out after {}: {}", config.rank, config.source,
                            work.timeout, cause.text);
  return cause;
}

/// Notes the device in `world`, or says why this rank cannot use it.
core::MaybeError take_device(const nccl::Device& device, int wanted, core::GroupInfo& world) {
  if (const core::MaybeError& fault = device.fault()) return fault;
  const bool open = device.state() == nccl::Device::State::open;
  if (open && !device.is(wanted, world.local_rank)) {
    return core::invalid(
        "was given device {}, but its engine uses GPU {}; make an Engine for each GPU", wanted,
        device.ordinal());
  }
  world.device = open ? device.ordinal() : wanted;
  return {};
}

Task create_world(EngineState& engine, WorkRef work, std::shared_ptr<job::Job> job,
                  JoinOptions options) {
  const auto world = job->add_group(world_info(*job, options));
  if (const core::MaybeError fault = control::check_transports(job->peer_table().peers)) {
    world->fail(*fault);
  } else if (options.device != no_gpu) {
    const auto device = engine.open_device(options.device, world->local_rank);
    // Wait even if the world has failed, since the group that recovers from it needs the device.
    while (device->opening() && !work->interrupted) co_await executor::next_event();
    if (const core::MaybeError fault = take_device(*device, options.device, *world)) {
      core::interrupt(*work, job->error_by_self(fault->code, fault->text));
    }
  }
  co_await establish(engine, work, job, world);
  if (!world->established) job->close(job::goodbye_timeout);
}

Task join_as_replacement(EngineState& engine, WorkRef work, std::shared_ptr<job::Job> job,
                         JoinOptions options) {
  core::GroupInfo world = world_info(*job, options);
  if (options.device != no_gpu) {
    const auto device = engine.open_device(options.device, world.local_rank);
    while (device->opening() && !work->interrupted) co_await executor::next_event();
    if (const core::MaybeError fault = take_device(*device, options.device, world)) {
      core::interrupt(*work, job->error_by_self(fault->code, fault->text));
    }
  }
  co_await await_admission(engine, work, job, world);
}

Task join(EngineState& engine, WorkRef work, JoinOptions options, LaunchConfig config) {
  const std::string name(core::clip(options.name, core::GroupInfo::max_name));
  options.name = name;  // Copied before the first suspension, while the caller's is valid.
  while (store_is_busy(engine, config) && !work->interrupted) co_await executor::next_event();
  const auto job = engine.add_job(config);
  job->registry().begin_set_up();
  const std::vector<int> cpus = os::allowed_cpus();
  const PeerInfo peer_info = own_info(engine.runtime(), options, config, cpus);
  if (!work->interrupted)
    job->rendezvous(engine.control(), engine.events(), engine.blocking_pool().shared_from_this(),
                    peer_info);
  while (!job->join_state().has_peer_table() && !job->join_state().error && !work->interrupted)
    co_await executor::next_event();
  if (!job->join_state().has_peer_table()) {
    const ErrorInfo cause = rendezvous_failure(*work, *job);
    engine.runtime().finish(*work, work->make_error(cause));
    job->registry().end_set_up();
    // After a deadline or a cancellation this rank may try again, so the others wait on.
    const bool final = work->interrupted && cause.code == Errc::aborted;
    job->close(job::goodbye_timeout, final ? core::MaybeError(cause) : core::MaybeError());
    co_return;
  }

  if (control::is_oversubscribed(job->peer_table().peers, peer_info, cpus))
    engine.runtime().oversubscribed = true;
  if (control::is_over_quota(job->peer_table().peers, peer_info, os::cpu_quota()))
    engine.runtime().over_quota = true;
  Task rest = (job->join_state().admitted_by == 0 ? create_world : join_as_replacement)(
      engine, work, job, options);
  co_await rest;
}

}  // namespace

void start_join(EngineState& engine, core::Lock& lock, WorkState& work, const JoinOptions& options,
                const LaunchConfig& config) {
  if (const core::MaybeError refusal =
          engine.refusal() ? engine.refusal() : engine.start_threads()) {
    engine.runtime().finish(work, work.make_error(*refusal));
    return;
  }
  engine.runtime().track(work);
  engine.task_scheduler().start(lock, work, join(engine, WorkRef(work), options, config));
  engine.wake();
}

}  // namespace tutti::lifecycle
