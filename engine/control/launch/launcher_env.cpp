#include "control/launch/launcher_env.hpp"

#include <algorithm>
#include <array>

#include "control/launch/slurm.hpp"
#include "os/files.hpp"
#include "os/net/local_socket.hpp"

namespace tutti::control {
namespace {

std::string join_values(const Environment& environment, std::initializer_list<const char*> names) {
  std::string all;
  for (const char* name : names) {
    if (const ConfigValue setting = variable(environment, name)) all += setting.trimmed() + "/";
  }
  return all;
}

/// Empty if `job` is: an allocation holds many jobs, so its own id is not enough.
std::string key_in_allocation(const Environment& environment, const std::string& job) {
  return job.empty() ? "" : join_values(environment, {"SLURM_CLUSTER_NAME", "SLURM_JOB_ID"}) + job;
}

/// The argument after `option` in a process's command line, or nothing.
std::string argument_of(int pid, const std::string& option) {
  const std::string line = os::read_system_file(core::format("/proc/{}/cmdline", pid));
  const std::size_t found = line.find('\0' + option + '\0');
  if (found == std::string::npos) return {};
  const std::size_t start = found + option.size() + 2;
  return line.substr(start, line.find('\0', start) - start);
}

core::MaybeError read_plain(const Environment& environment, LauncherEnv& launcher) {
  if (variable(environment, hosted_store_variable) && launcher.local_size) {
    launcher.name = "tutti run";
  } else if (const ConfigValue id = variable(environment, "TORCHELASTIC_RUN_ID")) {
    launcher.name = "torchrun";
    launcher.key = id.trimmed();
  }
  return {};
}

// The daemons on other machines run in a Slurm step of their own, so that is no part of the key.
core::MaybeError read_open_mpi(const Environment& environment, LauncherEnv& launcher) {
  launcher.hosts = variable(environment, "SLURM_JOB_NODELIST");
  launcher.key = key_in_allocation(environment, join_values(environment, {"PMIX_NAMESPACE"}));
  launcher.local_key = join_values(environment, {"PMIX_NAMESPACE", "PMIX_SERVER_URI2"});
  return {};
}

// No variable identifies a Hydra job, and a request on PMI_FD would start a PMI exchange that only
// MPI may start and end. But that socket leads to the machine's proxy, and all proxies of a job
// have the address of their mpiexec on their command lines.
core::MaybeError read_hydra(const Environment& environment, LauncherEnv& launcher) {
  launcher.hosts = variable(environment, "SLURM_JOB_NODELIST");
  const int proxy = os::local_peer(variable(environment, "PMI_FD").number().value_or(-1)).pid;
  if (proxy == 0) return {};
  std::string job = argument_of(proxy, "--control-port");
  if (!job.empty()) job += "/" + argument_of(proxy, "--pgid");
  launcher.key = key_in_allocation(environment, job);
  launcher.local_key = core::format("hydra/{}/{}", proxy, job);
  return {};
}

core::MaybeError read_step(const Environment& environment, LauncherEnv& launcher) {
  launcher.hosts = variable(environment, "SLURM_STEP_NODELIST");
  launcher.key = key_in_allocation(environment, join_values(environment, {"SLURM_STEP_ID"}));
  launcher.local_key = launcher.key;
  const ConfigValue tasks = variable(environment, "SLURM_STEP_TASKS_PER_NODE");
  if (!tasks) return {};
  const auto counts = expand_counts(tasks.trimmed());
  if (!counts) return core::invalid("{}; give counts as Slurm does, as in 2(x3),1", tasks.quote());
  if (counts->size() == 1)
    launcher.local_size = {tasks.source, core::format("{}", counts->front())};
  return {};
}

core::MaybeError read_flux(const Environment& environment, LauncherEnv& launcher) {
  launcher.key = join_values(environment, {"FLUX_JOB_ID"});
  if (!launcher.key.empty())
    launcher.local_key = launcher.key + join_values(environment, {"FLUX_URI"});
  if (variable(environment, "FLUX_JOB_NNODES").number() == 1) launcher.local_size = launcher.size;
  return {};
}

core::MaybeError read_nothing(const Environment& /*environment*/, LauncherEnv& /*launcher*/) {
  return {};
}

/// For a launcher that sets no size. Its first process may well be its only one.
core::MaybeError read_rank_alone(const Environment& /*environment*/, LauncherEnv& launcher) {
  if (!launcher.size && launcher.rank.number() == 0 &&
      launcher.local_size.number().value_or(1) == 1)
    launcher.size.value = "1";
  return {};
}

struct LauncherSpec {
  const char* name;
  const char* mark;  ///< Set by this launcher, and by none that comes later here.
  const char* rank;
  const char* size;
  const char* local_rank;
  const char* local_size;
  core::MaybeError (*read_rest)(const Environment&, LauncherEnv&);
  bool needs_size = false;  ///< Without its size, the processes have nothing to do with each other.
};

constexpr std::array launcher_specs{
    LauncherSpec{"RANK and WORLD_SIZE", "RANK", "RANK", "WORLD_SIZE", "LOCAL_RANK",
                 "LOCAL_WORLD_SIZE", read_plain},
    LauncherSpec{"Horovod", "HOROVOD_RANK", "HOROVOD_RANK", "HOROVOD_SIZE", "HOROVOD_LOCAL_RANK",
                 "HOROVOD_LOCAL_SIZE", read_nothing},
    LauncherSpec{"Open MPI", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE",
                 "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE", read_open_mpi},
    // srun sets PMI_RANK too.
    LauncherSpec{"MPICH's Hydra", "MPI_LOCALNRANKS", "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID",
                 "MPI_LOCALNRANKS", read_hydra},
    LauncherSpec{"MVAPICH", "MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE",
                 "MV2_COMM_WORLD_LOCAL_RANK", "MV2_COMM_WORLD_LOCAL_SIZE", read_nothing},
    LauncherSpec{"jsrun", "JSM_NAMESPACE_RANK", "JSM_NAMESPACE_RANK", "JSM_NAMESPACE_SIZE",
                 "JSM_NAMESPACE_LOCAL_RANK", "JSM_NAMESPACE_LOCAL_SIZE", read_nothing},
    LauncherSpec{"Flux", "FLUX_TASK_RANK", "FLUX_TASK_RANK", "FLUX_JOB_SIZE", "FLUX_TASK_LOCAL_ID",
                 "", read_flux},
    // A batch script has SLURM_PROCID and SLURM_NTASKS too, though it is a single process.
    LauncherSpec{"Slurm", "SLURM_STEP_NUM_TASKS", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS",
                 "SLURM_LOCALID", "", read_step},
    LauncherSpec{"a PMI launcher", "PMI_RANK", "PMI_RANK", "PMI_SIZE", "PMI_LOCAL_RANK",
                 "PMI_LOCAL_SIZE", read_nothing},
    LauncherSpec{"PALS", "PALS_RANKID", "PALS_RANKID", "WORLD_SIZE", "PALS_LOCAL_RANKID",
                 "PALS_LOCAL_SIZE", read_rank_alone},
    LauncherSpec{"a PMIx launcher", "PMIX_RANK", "PMIX_RANK", "WORLD_SIZE", "", "",
                 read_rank_alone},
    LauncherSpec{"a Kubernetes Indexed Job", "JOB_COMPLETION_INDEX", "JOB_COMPLETION_INDEX",
                 "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", read_plain, true}};

}  // namespace

core::MaybeError find_launcher(const Environment& environment, LauncherEnv& launcher) {
  const auto read = [&](const char* name) { return variable(environment, name); };
  launcher = {.size = read("WORLD_SIZE"), .local_rank = read("LOCAL_RANK")};
  const auto is_set = [&](const LauncherSpec& each) {
    // srun sets PMI_SIZE to the step's, so another size is from a launcher within the step.
    const bool is_around_pmi = each.read_rest == read_step && read("PMI_RANK") &&
                               read("PMI_SIZE") &&
                               read("PMI_SIZE").number() != read(each.size).number();
    return read(each.mark) && !is_around_pmi;
  };
  const auto* const found = std::ranges::find_if(launcher_specs, is_set);
  if (found == launcher_specs.end() || (found->needs_size && !read(found->size))) return {};
  launcher = {found->name, read(found->rank), read(found->size), read(found->local_rank),
              read(found->local_size)};
  core::MaybeError fault = found->read_rest(environment, launcher);
  const bool is_bare_one =
      launcher.name == launcher_specs.front().name && launcher.size.number() == 1;
  for (const LauncherSpec& other : std::span(found + 1, launcher_specs.end())) {
    if (!read(other.mark)) continue;
    if (is_bare_one && !launcher.rival_size && read(other.size).number() > 1)
      launcher.rival_size = read(other.size);
    // Most launchers also set PMI or PMIx variables, so those do not indicate a second launcher.
    if (found == launcher_specs.begin() || !std::string_view(other.mark).starts_with("PMI"))
      launcher.ignored_launchers +=
          core::format("{}{}", launcher.ignored_launchers.empty() ? "" : " and ", other.name);
  }
  return fault;
}

}  // namespace tutti::control
