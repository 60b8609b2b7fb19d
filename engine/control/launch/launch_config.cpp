#include "control/launch/launch_config.hpp"

#include <unistd.h>

#include "control/launch/launcher_env.hpp"
#include "control/launch/slurm.hpp"
#include "control/protocol/peer_table.hpp"
#include "core/util/hash.hpp"

namespace tutti::control {
namespace {

using core::invalid;
using core::MaybeError;

/// Under Slurm, a job takes the first free one of a few ports above Linux's ephemeral range.
constexpr int first_slurm_port = 61440;
constexpr int slurm_ports = 8;

ConfigValue option_or(std::optional<int> option, const char* name, ConfigValue fallback) {
  return option ? ConfigValue{core::format("JoinOptions::{}", name), core::format("{}", *option)}
                : std::move(fallback);
}

MaybeError find_rank(const JoinOptions& options, const LauncherEnv& launcher,
                     LaunchConfig& config) {
  if (options.all_gather && (!options.rank || !options.size)) {
    return invalid(
        "JoinOptions::all_gather is set without rank and size; give this process's place in that "
        "all-gather, and the number of its ranks");
  }
  if (launcher.rival_size && !options.size) {
    return invalid(
        "{}, but {}; unset RANK and WORLD_SIZE to join the launcher's ranks, or give "
        "JoinOptions::size = 1 for a world of one in each process",
        launcher.size.quote(), launcher.rival_size.quote());
  }
  const ConfigValue rank = option_or(options.rank, "rank", launcher.rank);
  const ConfigValue size = option_or(options.size, "size", launcher.size);
  const bool chosen = options.rank || options.size;
  config.source = chosen ? "JoinOptions" : launcher.name;
  // A job that the options have chosen may reach beyond the launcher's.
  const bool is_launchers_job =
      !chosen || (options.address.empty() && size.number() == launcher.size.number());
  config.on_one_machine = is_launchers_job && launcher.on_one_machine();
  config.is_part_of_more =
      chosen && launcher.size && launcher.size.number() != 1 && !launcher.on_one_machine();
  if (!launcher.key.empty() && size.number() == launcher.size.number() &&
      rank.number() == launcher.rank.number()) {
    config.launch = core::hash_of(launcher.key);
  }
  if (size) {
    if (MaybeError fault = parse_number(size, 1, max_world_size, config.size)) return fault;
  } else if (rank) {
    return invalid("{}, but there is no size; set {} or JoinOptions::size", rank.quote(),
                   size.source);
  } else if (!launcher.name.empty()) {
    return invalid(
        "{} has started this process, but set neither {} nor {}, as with -pmi-port; set them, or "
        "JoinOptions::rank and size",
        launcher.name, rank.source, size.source);
  }
  // A launched process may ask for a world of its own with `.size = 1`.
  if (config.size == 1 && !options.rank && (options.size || !rank)) return {};
  if (!rank) {
    return invalid("{}, but there is no rank; set {} or JoinOptions::rank", size.quote(),
                   rank.source);
  }
  MaybeError fault = parse_number(rank, 0, config.size - 1, config.rank);
  if (fault) fault->text += core::format(", since {}", size.quote());
  return fault;
}

ConfigValue address_in(const Environment& environment) {
  const ConfigValue own = variable(environment, "TUTTI_ADDRESS");
  return own ? own : variable(environment, "MASTER_ADDR");
}

/// Leaves the host empty, or the port 0, if that is not given.
MaybeError read_address(const ConfigValue& address, const Environment& environment,
                        StoreLocator& locator) {
  ConfigValue port = variable(environment, "MASTER_PORT");
  int number = 0;
  MaybeError fault = address ? parse_address(address, locator.host, port) : MaybeError();
  if (!fault && port) fault = parse_number(port, 1, UINT16_MAX, number);
  locator.port = static_cast<std::uint16_t>(number);
  return fault;
}

MaybeError read_file_address(const ConfigValue& address, StoreLocator& locator) {
  locator = {.kind = StoreLocator::Kind::file,
             .name = address.trimmed().substr(std::size("file://") - 1)};
  if (locator.name.starts_with('/') && !locator.name.ends_with('/')) return {};
  return invalid("{}; give the whole path of a file, as in file:///shared/job-17", address.quote());
}

/// Supplies what the user has left out of the address, as far as the launcher allows.
MaybeError complete_address(const LauncherEnv& launcher, LaunchConfig& config) {
  StoreLocator& locator = config.locator;
  if (config.on_one_machine && locator.port == 0 && !launcher.local_key.empty()) {
    locator = {.kind = StoreLocator::Kind::local,
               .token = core::mix(core::hash_of(launcher.local_key), ::geteuid())};
    return {};
  }
  if (config.on_one_machine && locator.host.empty()) locator.host = "localhost";
  if (launcher.hosts && locator.host.empty()) {
    const auto hosts = expand_hosts(launcher.hosts.trimmed());
    if (!hosts) {
      return invalid(
          "{}; give up to {} hosts as Slurm does, as in n[001,003-004],m7, or set MASTER_ADDR",
          launcher.hosts.quote(), max_world_size);
    }
    locator.host = hosts->front();
  }
  if (launcher.hosts && locator.port == 0) {
    // A part of the launcher's job would have the same key as the other parts.
    if (launcher.key.empty() || launcher.size.number() != config.size) {
      return invalid(
          "nothing tells this job of {} ranks from others in its Slurm allocation, so their ranks "
          "could mix; give each job its own MASTER_PORT, or TUTTI_ADDRESS as file:///path",
          config.size);
    }
    locator.token = core::hash_of(launcher.key);
    locator.ports = slurm_ports;
    locator.port = static_cast<std::uint16_t>(
        first_slurm_port + (locator.token % (UINT16_MAX + 1 - first_slurm_port - slurm_ports)));
  }
  if (!locator.host.empty() && locator.port != 0) return {};
  return invalid(
      "{} ranks, as {} says, need a place to meet, but {} is not set; set it, give "
      "JoinOptions::address as host:port or file:///path, or use `tutti run`",
      config.size, config.source, locator.host.empty() ? "MASTER_ADDR" : "MASTER_PORT");
}

bool is_torchruns_agent(const StoreLocator& locator, const Environment& environment) {
  std::string host;
  ConfigValue port = variable(environment, "MASTER_PORT");
  return core::lower_case(variable(environment, "TORCHELASTIC_USE_AGENT_STORE").trimmed()) ==
             "true" &&
         !parse_address(variable(environment, "MASTER_ADDR"), host, port) &&
         core::lower_case(host) == core::lower_case(locator.host) && port.number() == locator.port;
}

MaybeError find_store_locator(const JoinOptions& options, const Environment& environment,
                              const LauncherEnv& launcher, LaunchConfig& config) {
  StoreLocator& locator = config.locator;
  config.hosts_store = config.rank == 0;
  if (options.all_gather) {
    locator.kind = StoreLocator::Kind::gathered;
    if (options.address.empty() && !options.external_store) return {};
    return invalid(
        "JoinOptions::all_gather is set beside address or external_store; give one way to meet");
  }
  const ConfigValue address =
      options.address.empty() ? address_in(environment)
                              : ConfigValue{"JoinOptions::address", std::string(options.address)};
  if (core::lower_case(address.trimmed()).starts_with("file://")) {
    return read_file_address(address, locator);
  }
  if (MaybeError fault = read_address(address, environment, locator)) return fault;
  if (config.size == 1) return {};
  if (MaybeError fault = complete_address(launcher, config)) return fault;

  const bool is_hosted = variable(environment, hosted_store_variable).number() == locator.port;
  if (options.external_store || is_hosted) {
    config.hosts_store = false;
    const ConfigValue secret = variable(environment, store_secret_variable);
    if (is_hosted && !secret.trimmed().empty()) config.secret = Secret(secret.trimmed());
  } else if (is_torchruns_agent(locator, environment)) {
    // No count of restarts is in the key: the agents of one job may have counted differently.
    locator.kind = StoreLocator::Kind::torch_store;
    locator.name = core::format(
        "/tutti/{}/store", core::clip(variable(environment, "TORCHELASTIC_RUN_ID").trimmed(), 200));
  } else if (config.on_one_machine && options.address.empty() && locator.host != "::1") {
    locator.host = "localhost";
  }
  return {};
}

MaybeError find_transport(const JoinOptions& options, const Environment& environment,
                          LaunchConfig& config) {
  if (options.transport) {
    config.transport = *options.transport;
    if (config.transport <= HostTransport::tcp) return {};
    return invalid("JoinOptions::transport is {}; give a tutti::HostTransport",
                   static_cast<int>(config.transport));
  }
  const ConfigValue setting = variable(environment, "TUTTI_TRANSPORT");
  const std::string name = core::lower_case(setting.trimmed());
  if (name == "shm") {
    config.transport = HostTransport::shm;
  } else if (name == "tcp") {
    config.transport = HostTransport::tcp;
  } else if (name != "auto" && !name.empty()) {
    return invalid("{}; give auto, shm or tcp", setting.quote());
  }
  return {};
}

MaybeError find_encryption(const JoinOptions& options, const Environment& environment,
                           LaunchConfig& config) {
  const ConfigValue setting = variable(environment, "TUTTI_ENCRYPT_DATA");
  const std::string word = core::lower_case(setting.trimmed());
  const bool off = word == "0" || word == "off" || word == "false" || word == "no";
  const bool on = word.empty() || word == "1" || word == "on" || word == "true" || word == "yes";
  config.encrypts_data = options.encrypt_data.value_or(on);
  if (on || off || options.encrypt_data) return {};
  return invalid("{}; give on or off", setting.quote());
}

}  // namespace

std::variant<StoreLocator, core::ErrorInfo> find_address(std::string_view address,
                                                         const char* source,
                                                         const Environment& environment) {
  const ConfigValue given =
      address.empty() ? address_in(environment) : ConfigValue{source, std::string(address)};
  StoreLocator locator;
  if (!given) return invalid("there is no {}; give host:port, or set MASTER_ADDR", source);
  if (MaybeError fault = read_address(given, environment, locator)) return *fault;
  if (locator.port == 0) return invalid("{}, with no port; give host:port", given.quote());
  return locator;
}

// Any user of a machine can read torchrun's store.
bool advertises_a_secret(const LaunchConfig& config) {
  using enum StoreLocator::Kind;
  const StoreLocator::Kind kind = config.locator.kind;
  return kind == file || kind == gathered || (kind == torch_store && !config.on_one_machine);
}

std::variant<LaunchConfig, core::ErrorInfo> find_launch_config(const JoinOptions& options,
                                                               const Environment& environment) {
  LaunchConfig config;
  LauncherEnv launcher;
  MaybeError fault = find_launcher(environment, launcher);
  if (!fault) fault = find_rank(options, launcher, config);
  if (!fault && launcher.local_rank) {
    fault = parse_number(launcher.local_rank, 0, max_world_size - 1, config.local_rank.emplace());
  }
  if (!fault) fault = find_transport(options, environment, config);
  if (!fault) fault = find_encryption(options, environment, config);
  if (!fault) fault = find_secret(options.secret, environment, config.secret);
  // A world of one that the options ask for does not use the launcher's store.
  if (!fault && (options.size != 1 || !options.address.empty())) {
    fault = find_store_locator(options, environment, launcher, config);
  }
  if (fault) return *fault;
  if (const ConfigValue interface = variable(environment, "TUTTI_INTERFACE");
      !interface.trimmed().empty()) {
    config.interface = interface;
  }
  return config;
}

}  // namespace tutti::control
