#pragma once

// Reading what users and launchers give, with errors that quote it. These do no I/O.

#include <functional>
#include <optional>
#include <string>

#include "core/util/error_info.hpp"

namespace tutti::control {

/// Returns a variable's value, or null.
using Environment = std::function<const char*(const char*)>;

/// Strips what an editor or `echo` adds: a byte-order mark, and surrounding whitespace.
std::string_view trim_input(std::string_view value);

/// A value as the user gave it, and where.
struct ConfigValue {
  std::string source;
  std::optional<std::string> value{};

  explicit operator bool() const noexcept { return value.has_value(); }
  /// As `trim_input`; empty if it is unset.
  [[nodiscard]] std::string trimmed() const { return std::string(trim_input(value.value_or(""))); }
  /// Nothing, unless it is a whole number in decimal.
  [[nodiscard]] std::optional<int> number() const;
  [[nodiscard]] std::string quote() const;
};

ConfigValue variable(const Environment& environment, const char* name);

core::MaybeError parse_number(const ConfigValue& value, int min, int max, int& number);

/// Takes "host", "host:port", "ipv6", "[ipv6]" and "[ipv6]:port". A port in it replaces `port`.
core::MaybeError parse_address(const ConfigValue& address, std::string& host, ConfigValue& port);

}  // namespace tutti::control
