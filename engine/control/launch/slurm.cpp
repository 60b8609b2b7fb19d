#include "control/launch/slurm.hpp"

#include <algorithm>
#include <charconv>

#include "control/protocol/peer_table.hpp"

namespace tutti::control {
namespace {

using Names = std::vector<std::string>;

constexpr auto max_machines = static_cast<std::size_t>(max_world_size);
constexpr std::size_t max_host = 255;

bool take(std::string_view& rest, std::string_view start) {
  const bool found = rest.starts_with(start);
  if (found) rest.remove_prefix(start.size());
  return found;
}

bool take_number(std::string_view& rest, std::uint32_t& number) {
  const auto [end, error] = std::from_chars(rest.data(), rest.data() + rest.size(), number);
  rest.remove_prefix(static_cast<std::size_t>(end - rest.data()));
  return error == std::errc();
}

/// What follows a "[", up to and with its "]". A range is as wide as its first number.
bool take_ranges(std::string_view& rest, Names& numbers) {
  do {
    const std::size_t before = rest.size();
    std::uint32_t first = 0;
    if (!take_number(rest, first)) return false;
    const std::size_t width = before - rest.size();
    std::uint32_t last = first;
    if (take(rest, "-") && !take_number(rest, last)) return false;
    if (last < first || width > max_host || numbers.size() + (last - first) >= max_machines) {
      return false;
    }
    for (std::uint64_t number = first; number <= last; ++number) {
      const std::string digits = std::to_string(number);
      numbers.push_back(std::string(width - std::min(width, digits.size()), '0') + digits);
    }
  } while (take(rest, ","));
  return take(rest, "]");
}

/// Up to the next comma that is outside brackets.
bool take_pattern(std::string_view& rest, Names& names) {
  names = {""};
  while (!rest.empty() && rest.front() != ',') {
    Names parts;
    if (take(rest, "[")) {
      if (!take_ranges(rest, parts)) return false;
    } else {
      parts.emplace_back(rest.substr(0, rest.find_first_of("[], \t")));
      if (parts.front().empty()) return false;
      rest.remove_prefix(parts.front().size());
    }
    if (names.size() * parts.size() > max_machines) return false;
    Names longer;
    for (const std::string& name : names) {
      for (const std::string& part : parts) {
        if (name.size() + part.size() > max_host) return false;
        longer.push_back(name + part);
      }
    }
    names = std::move(longer);
  }
  return !names.front().empty();
}

}  // namespace

std::optional<Names> expand_hosts(std::string_view list) {
  Names all;
  do {
    Names names;
    if (!take_pattern(list, names) || all.size() + names.size() > max_machines) return {};
    all.insert(all.end(), names.begin(), names.end());
  } while (take(list, ","));
  return all;
}

std::optional<std::vector<int>> expand_counts(std::string_view list) {
  std::vector<int> counts;
  do {
    std::uint32_t count = 0;
    std::uint32_t times = 1;
    if (!take_number(list, count) || count > max_machines) return {};
    if (take(list, "(x") && !(take_number(list, times) && take(list, ")"))) return {};
    if (times == 0 || counts.size() + times > max_machines) return {};
    counts.insert(counts.end(), times, static_cast<int>(count));
  } while (take(list, ","));
  return list.empty() ? std::optional(counts) : std::nullopt;
}

}  // namespace tutti::control
