#include "cli/address.hpp"

#include <cstdlib>
#include <stdexcept>

#include "control/placement.hpp"

namespace tutti::cli {

std::vector<os::Endpoint> resolve_address(const std::string& address) {
  const auto found = control::find_address(address, "ADDRESS", [](const char* name) {
    return std::getenv(name);  // NOLINT(concurrency-mt-unsafe): the only thread
  });
  if (const auto* cause = std::get_if<core::Cause>(&found)) throw std::runtime_error(cause->text);
  const auto& place = std::get<control::Placement>(found);
  os::Resolution resolution = os::resolve(place.host, place.port, os::Lookup::by_name);
  if (resolution.endpoints.empty()) {
    throw std::runtime_error(core::text("cannot look up '", place.host, "': ", resolution.problem));
  }
  return std::move(resolution.endpoints);
}

}  // namespace tutti::cli
