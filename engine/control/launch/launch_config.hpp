#pragma once

#include <optional>
#include <string>
#include <variant>

#include "control/launch/secret.hpp"
#include "control/launch/store_locator.hpp"
#include "tutti/options.hpp"

namespace tutti::control {

/// This process's place in a job, and how it finds the others. The only source of rank and size.
struct LaunchConfig {
  int rank = 0;
  int size = 1;
  std::optional<int> local_rank{};  ///< Unset: count the lower ranks on this machine.
  std::string source{};             ///< Of rank and size: "torchrun"; empty for a lone process.
  bool on_one_machine = false;      ///< The launcher says so.
  /// The options have chosen rank or size, and the launcher's own job may span several machines.
  bool is_part_of_more = false;
  StoreLocator locator{};
  bool hosts_store = false;
  bool opens_no_port = false;  ///< All its sockets are local ones.
  ConfigValue interface{};     ///< Names the interface or the address that it listens on.
  Secret secret{};             ///< Empty if the user has given none.
  std::uint64_t launch = 0;    ///< As `PeerInfo::launch`.
  HostTransport transport = HostTransport::automatic;
  bool encrypts_data = true;
};

/// Takes "host:port" or "[ipv6]:port", or with none, what the environment says. `source` names it.
std::variant<StoreLocator, core::ErrorInfo> find_address(std::string_view address,
                                                         const char* source,
                                                         const Environment& environment);

/// Reads the options, and the environment for what they leave open. It reads no files but the
/// secret's and those in /proc.
std::variant<LaunchConfig, core::ErrorInfo> find_launch_config(const JoinOptions& options,
                                                               const Environment& environment);

/// Whether a job with no secret takes one from rank 0's advertisement, not the user's default.
bool advertises_a_secret(const LaunchConfig& config);

}  // namespace tutti::control
