#pragma once

// The compressed lists in Slurm's variables. Each gives nothing if its list is malformed, or stands
// for more than `max_world_size` machines.

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tutti::control {

/// "n[001,003-004],m7" is n001, n003, n004 and m7.
std::optional<std::vector<std::string>> expand_hosts(std::string_view list);

/// "2(x3),1" is 2, 2, 2 and 1.
std::optional<std::vector<int>> expand_counts(std::string_view list);

}  // namespace tutti::control
