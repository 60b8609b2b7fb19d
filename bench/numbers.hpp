#pragma once

// Numbers as people type them. Blanks around one, and the case of its unit, do not matter.

#include <charconv>
#include <cmath>
#include <optional>
#include <string>

#include "core/util/text.hpp"

namespace bench {

/// Takes one that is not negative from the start of `word`.
inline std::optional<double> take_number(std::string_view& word) {
  double value = 0;
  const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), value);
  if (error != std::errc() || !std::isfinite(value) || value < 0) return {};
  word.remove_prefix(static_cast<std::size_t>(end - word.data()));
  return value;
}

inline std::optional<double> parse_number(std::string_view given) {
  std::string_view word = tutti::core::trim(given);
  const std::optional<double> value = take_number(word);
  return word.empty() ? value : std::nullopt;
}

/// "8", "4K", "1.5 MiB", up to 1024G. The units are binary.
inline std::optional<std::size_t> parse_size(std::string_view given) {
  std::string_view word = tutti::core::trim(given);
  std::optional<double> value = take_number(word);
  std::string unit = tutti::core::lower_case(tutti::core::trim(word));
  if (const std::size_t power =
          unit.empty() ? unit.npos : std::string_view("kmg").find(unit.front());
      value && power != unit.npos) {
    value = std::ldexp(*value, 10 * static_cast<int>(power + 1));
    unit.erase(0, unit.ends_with("ib") ? 2 : 1);
  }
  if (!value || !(unit.empty() || unit == "b") || *value > std::ldexp(1, 40)) return {};
  return static_cast<std::size_t>(*value);
}

}  // namespace bench
