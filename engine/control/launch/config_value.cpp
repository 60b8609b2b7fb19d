#include "control/launch/config_value.hpp"

#include <algorithm>
#include <cctype>
#include <charconv>

namespace tutti::control {

using core::invalid;
using core::MaybeError;

std::string_view trim_input(std::string_view value) {
  constexpr std::string_view mark = "\xEF\xBB\xBF";
  if (value.starts_with(mark)) value.remove_prefix(mark.size());
  return core::trim(value);
}

std::optional<int> ConfigValue::number() const {
  std::string digits = trimmed();
  if (digits.starts_with('+') && !digits.starts_with("+-")) digits.erase(0, 1);
  const char* const end = std::to_address(digits.end());
  int result = 0;
  const auto [stop, error] = std::from_chars(digits.data(), end, result);
  return error == std::errc() && stop == end ? std::optional(result) : std::nullopt;
}

std::string ConfigValue::quote() const {
  return core::format("{} is \"{}\"", source, core::clip(value.value_or(""), 200));
}

ConfigValue variable(const Environment& environment, const char* name) {
  const char* value = environment(name);
  return {name, value == nullptr ? std::nullopt : std::optional<std::string>(value)};
}

MaybeError parse_number(const ConfigValue& value, int min, int max, int& number) {
  if (const auto given = value.number(); given && *given >= min && *given <= max) {
    number = *given;
    return {};
  }
  const bool url = value.trimmed().find("://") != std::string::npos;
  return invalid("{}; give a whole number from {} to {}{}", value.quote(), min, max,
                 url ? " (Kubernetes sets such a URL for a service of that name: rename the "
                       "service, or set the variable yourself)"
                     : "");
}

MaybeError parse_address(const ConfigValue& address, std::string& host, ConfigValue& port) {
  const std::string value = address.trimmed();
  std::string_view name = value;
  if (constexpr std::string_view scheme = "tcp://"; core::lower_case(name).starts_with(scheme))
    name.remove_prefix(scheme.size());
  std::string_view rest;
  if (const std::size_t close = name.find(']');
      name.starts_with('[') && close != std::string_view::npos) {
    rest = name.substr(close + 1);
    name = name.substr(1, close - 1);
  } else if (std::ranges::count(name, ':') == 1) {
    rest = name.substr(name.find(':'));
    name.remove_suffix(rest.size());
  }
  if (name.find('%') != std::string_view::npos) {
    return invalid(
        "{}, and its zone means nothing on another machine; give an address that is not link-local",
        address.quote());
  }
  const auto allowed = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '.' || c == '-' || c == '_' || c == ':';
  };
  if (name.empty() || name.size() > 255 || !std::ranges::all_of(name, allowed) ||
      (!rest.empty() && !rest.starts_with(':')) || rest.starts_with("://")) {
    return invalid("{}; give a host name or an IP address, as in node1, node1:29500 or [::1]:29500",
                   address.quote());
  }
  host = name;
  if (!rest.empty())
    port = {core::format("the port in {}", address.source), std::string(rest.substr(1))};
  return {};
}

}  // namespace tutti::control
