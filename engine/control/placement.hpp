#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <variant>

#include "core/cause.hpp"
#include "tutti/options.hpp"

namespace tutti::control {

/// The port of a store that `tutti run` or `tutti store` hosts, so that rank 0 does not.
inline constexpr const char* hosted_store_variable = "TUTTI_STORE_PORT";

/// Where this process stands in a job. It is the only source of rank and size.
struct Placement {
  int rank = 0;
  int size = 1;
  std::optional<int> local_rank;  ///< Unset: count the lower ranks on this machine.
  std::string host;
  std::uint16_t port = 0;
  bool hosts_store = false;
  HostTransport transport = HostTransport::automatic;
};

/// Returns a variable's value, or null.
using Environment = std::function<const char*(const char*)>;

/// Takes "host:port" or "[ipv6]:port", or with none, what the environment says. `source` names it.
std::variant<Placement, core::Cause> find_address(std::string_view address, const char* source,
                                                  const Environment& environment);

/// Reads the options, and the environment for what they leave open. Does no I/O.
std::variant<Placement, core::Cause> find_placement(const JoinOptions& options,
                                                    const Environment& environment);

}  // namespace tutti::control
