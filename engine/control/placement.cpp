#include "control/placement.hpp"

#include <algorithm>
#include <cctype>
#include <charconv>

#include "control/roster.hpp"

namespace tutti::control {
namespace {

using core::Fault;
using core::invalid;
using core::text;
using core::trim;

/// A value as the user gave it, and where.
struct Setting {
  std::string source;
  std::optional<std::string> value{};

  [[nodiscard]] std::string quote() const {
    return text(source, " is \"", core::clip(value.value_or(""), 200), "\"");
  }
};

Setting variable(const Environment& environment, const char* name) {
  const char* value = environment(name);
  return {name, value == nullptr ? std::nullopt : std::optional<std::string>(value)};
}

Setting option_or(std::optional<int> option, const char* name, Setting fallback) {
  return option ? Setting{text("JoinOptions::", name), text(*option)} : std::move(fallback);
}

Fault parse_number(const Setting& setting, int least, int most, int& number) {
  const std::string value = setting.value.value_or("");
  const std::string_view digits = trim(value);
  const char* const end = std::to_address(digits.end());
  const auto [stop, error] = std::from_chars(std::to_address(digits.begin()), end, number);
  if (error == std::errc() && stop == end && number >= least && number <= most) return {};
  const bool url = digits.find("://") != std::string_view::npos;
  return invalid(setting.quote(), "; give a whole number from ", least, " to ", most,
                 url ? " (Kubernetes sets such a URL for a service of that name: rename the "
                       "service, or set the variable yourself)"
                     : "");
}

/// Takes "host", "host:port", "ipv6", "[ipv6]" and "[ipv6]:port". A port in it replaces `port`.
Fault parse_address(const Setting& address, std::string& host, Setting& port) {
  const std::string value = address.value.value_or("");
  std::string_view name = trim(value);
  std::string_view rest;
  if (const std::size_t close = name.find(']');
      name.starts_with('[') && close != std::string_view::npos) {
    rest = name.substr(close + 1);
    name = name.substr(1, close - 1);
  } else if (std::ranges::count(name, ':') == 1) {
    rest = name.substr(name.find(':'));
    name.remove_suffix(rest.size());
  }
  const auto allowed = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '.' || c == '-' || c == '_' || c == ':' || c == '%';
  };
  if (name.empty() || name.size() > 255 || !std::ranges::all_of(name, allowed) ||
      (!rest.empty() && !rest.starts_with(':')) || rest.starts_with("://")) {
    return invalid(address.quote(),
                   "; give a host name or an IP address, as in node1, "
                   "node1:29500 or [::1]:29500");
  }
  host = name;
  if (!rest.empty()) port = {text("the port in ", address.source), std::string(rest.substr(1))};
  return {};
}

Fault find_rank(const JoinOptions& options, const Environment& environment, Placement& place) {
  const Setting rank = option_or(options.rank, "rank", variable(environment, "RANK"));
  const Setting size = option_or(options.size, "size", variable(environment, "WORLD_SIZE"));
  if (size.value) {
    if (Fault fault = parse_number(size, 1, max_world_size, place.size)) return fault;
  } else if (rank.value) {
    return invalid(rank.quote(), ", but there is no size; set WORLD_SIZE or JoinOptions::size");
  }
  // A launched process may ask for a world of its own with `.size = 1`.
  if (place.size == 1 && !options.rank && (options.size || !rank.value)) return {};
  if (!rank.value) {
    return invalid(size.quote(), ", but there is no rank; set RANK or JoinOptions::rank");
  }
  Fault fault = parse_number(rank, 0, place.size - 1, place.rank);
  if (fault) fault->text += text(", since ", size.quote());
  return fault;
}

Fault find_store(const JoinOptions& options, const Environment& environment, Placement& place) {
  const Setting address = options.address.empty()
                              ? variable(environment, "MASTER_ADDR")
                              : Setting{"JoinOptions::address", std::string(options.address)};
  Setting port = variable(environment, "MASTER_PORT");
  int number = 0;
  if (address.value) {
    if (Fault fault = parse_address(address, place.host, port)) return fault;
  }
  if (port.value) {
    if (Fault fault = parse_number(port, 1, UINT16_MAX, number)) return fault;
  }
  if (place.size > 1 && (!address.value || !port.value)) {
    return invalid(
        place.size, " ranks need a place to meet, but ",
        address.value ? "MASTER_PORT" : "MASTER_ADDR",
        " is not set; set it, give JoinOptions::address as host:port, or use `tutti run`");
  }
  place.port = static_cast<std::uint16_t>(number);
  place.hosts_store = place.rank == 0 && !options.external_store &&
                      variable(environment, hosted_store_variable).value != text(number);
  return {};
}

Fault find_local_rank(const Environment& environment, Placement& place) {
  const Setting setting = variable(environment, "LOCAL_RANK");
  if (!setting.value) return {};
  return parse_number(setting, 0, max_world_size - 1, place.local_rank.emplace());
}

Fault find_transport(const JoinOptions& options, const Environment& environment, Placement& place) {
  if (options.transport) {
    place.transport = *options.transport;
    if (place.transport <= HostTransport::tcp) return {};
    return invalid("JoinOptions::transport is ", static_cast<int>(place.transport),
                   "; give a tutti::HostTransport");
  }
  const Setting setting = variable(environment, "TUTTI_TRANSPORT");
  const std::string name = core::lower_case(trim(setting.value.value_or("")));
  if (name == "shm") {
    place.transport = HostTransport::shm;
  } else if (name == "tcp") {
    place.transport = HostTransport::tcp;
  } else if (name != "auto" && !name.empty()) {
    return invalid(setting.quote(), "; give auto, shm or tcp");
  }
  return {};
}

}  // namespace

std::variant<Placement, core::Cause> find_address(std::string_view address, const char* source,
                                                  const Environment& environment) {
  const Setting host = address.empty() ? variable(environment, "MASTER_ADDR")
                                       : Setting{source, std::string(address)};
  Setting port = variable(environment, "MASTER_PORT");
  Placement place;
  int number = 0;
  if (!host.value) return invalid("there is no ", source, "; give host:port, or set MASTER_ADDR");
  if (Fault fault = parse_address(host, place.host, port)) return *fault;
  if (!port.value) return invalid(host.quote(), ", with no port; give host:port");
  if (Fault fault = parse_number(port, 1, UINT16_MAX, number)) return *fault;
  place.port = static_cast<std::uint16_t>(number);
  return place;
}

std::variant<Placement, core::Cause> find_placement(const JoinOptions& options,
                                                    const Environment& environment) {
  Placement place;
  Fault fault = find_rank(options, environment, place);
  if (!fault) fault = find_local_rank(environment, place);
  if (!fault) fault = find_transport(options, environment, place);
  // A world of one that the options ask for owes nothing to the launcher's store.
  if (!fault && (options.size != 1 || !options.address.empty())) {
    fault = find_store(options, environment, place);
  }
  if (fault) return *fault;
  return place;
}

}  // namespace tutti::control
