#include "control/launchers.hpp"

#include <algorithm>
#include <array>

#include "control/slurm.hpp"
#include "os/local_socket.hpp"

namespace tutti::control {
namespace {

using core::text;

struct Convention {
  const char* name;
  const char* mark;  ///< Set by this launcher, and by none that comes later here.
  const char* rank;
  const char* size;
  const char* local_rank;
  const char* local_size;
};

constexpr std::array conventions{
    Convention{"RANK and WORLD_SIZE", "RANK", "RANK", "WORLD_SIZE", "LOCAL_RANK",
               "LOCAL_WORLD_SIZE"},
    Convention{"Open MPI", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE",
               "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"},
    // srun sets PMI_RANK too.
    Convention{"MPICH's Hydra", "MPI_LOCALNRANKS", "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID",
               "MPI_LOCALNRANKS"},
    // A batch script has SLURM_PROCID and SLURM_NTASKS too, though it is a single process.
    Convention{"Slurm", "SLURM_STEP_NUM_TASKS", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS",
               "SLURM_LOCALID", ""},
    Convention{"a Kubernetes Indexed Job", "JOB_COMPLETION_INDEX", "JOB_COMPLETION_INDEX",
               "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"}};

std::string join_values(const Environment& environment, std::initializer_list<const char*> names) {
  std::string all;
  for (const char* name : names) {
    if (const Setting setting = variable(environment, name)) all += setting.word() + "/";
  }
  return all;
}

/// Hydra names no job, but all ranks on a machine have a socket to one proxy.
std::string hydra_key(const Environment& environment) {
  int socket = -1;
  if (parse_number(variable(environment, "PMI_FD"), 0, INT32_MAX, socket)) {
    return join_values(environment, {"PMI_PORT"});
  }
  const int proxy = os::local_peer(socket).pid;
  return proxy == 0 ? "" : text("hydra/", proxy);
}

core::Fault read_step(const Environment& environment, Launcher& launcher) {
  launcher.hosts = variable(environment, "SLURM_STEP_NODELIST");
  launcher.local_key = launcher.key += join_values(environment, {"SLURM_STEP_ID"});
  const Setting tasks = variable(environment, "SLURM_STEP_TASKS_PER_NODE");
  if (!tasks) return {};
  const auto counts = expand_counts(tasks.word());
  if (!counts) return core::invalid(tasks.quote(), "; give counts as Slurm does, as in 2(x3),1");
  if (counts->size() == 1) launcher.local_size = {tasks.source, text(counts->front())};
  return {};
}

}  // namespace

core::Fault find_launcher(const Environment& environment, Launcher& launcher) {
  const auto read = [&](const char* name) { return variable(environment, name); };
  launcher = {.size = read("WORLD_SIZE"), .local_rank = read("LOCAL_RANK")};
  const auto* const found = std::ranges::find_if(
      conventions, [&](const auto& each) { return read(each.mark).value.has_value(); });
  // An Indexed Job with no WORLD_SIZE is a set of pods that have nothing to do with each other.
  if (found == conventions.end() || (found == &conventions.back() && !launcher.size)) return {};
  launcher = {found->name, read(found->rank), read(found->size), read(found->local_rank),
              read(found->local_size)};
  for (const Convention& other : std::span(found + 1, conventions.end())) {
    if (read(other.mark))
      launcher.outranked += text(launcher.outranked.empty() ? "" : " and ", other.name);
  }

  const std::string_view rank = found->rank;
  if (rank == "RANK" || found == &conventions.back()) {
    if (read("TORCHELASTIC_RUN_ID")) launcher.name = "torchrun";
    if (read(hosted_store_variable) && launcher.local_size) launcher.name = "tutti run";
    return {};
  }
  launcher.key = join_values(environment, {"SLURM_CLUSTER_NAME", "SLURM_JOB_ID"});
  if (rank == "SLURM_PROCID") return read_step(environment, launcher);
  launcher.hosts = read("SLURM_JOB_NODELIST");
  // The daemons on other machines run in a step of their own, so that is no part of the key.
  launcher.key += join_values(environment, {"PMIX_NAMESPACE"});
  launcher.local_key = rank == "PMI_RANK"
                           ? hydra_key(environment)
                           : join_values(environment, {"PMIX_NAMESPACE", "PMIX_SERVER_URI2"});
  return {};
}

}  // namespace tutti::control
