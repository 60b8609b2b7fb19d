#pragma once

#include <tutti/tutti.hpp>

#include <string>

namespace test {

inline bool is_survivor_scenario(const std::string& name) { return name.starts_with("survive"); }

/// Makes checked all-reduces for ever, recovers from each failure and admits replacements. It says
/// "members: 0 2 3." after the first in each group.
///
/// In "survive-dying", the victim kills itself `DELAY_US` after it has called `recover`. In
/// "survive-slow" it comes 30 ms late to each all-reduce. In "survive-stall" it never issues the
/// third, and all exit. In "survive-joining" it kills itself as its join returns. In
/// "survive-hasty" an all-reduce may take 3 s.
asio::awaitable<void> survive(tutti::Engine& engine, std::string name, bool gpu, int victim);

}  // namespace test
