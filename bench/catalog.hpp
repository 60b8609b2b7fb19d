#pragma once

// What tutti-bench can measure: a sweep of any operation, and the subjects in one table.

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "settings.hpp"

namespace bench {

/// A subject that is no sweep.
struct OtherSubject {
  const char* name;
  const char* help;
  int (*run)(const Settings&);
  std::vector<std::string> flags{};  ///< Those of the sweeps that it takes.
  std::optional<Backend> backend{};  ///< If it has only one.
  int ranks = 0;                     ///< Without --ranks or a launcher; 0 to run alone.
  bool starts_ranks = false;         ///< `run` does, and is not itself run on each.
};

const std::vector<OtherSubject>& other_subjects();
/// Null if there is none of that name.
const OtherSubject* find_other_subject(std::string_view name);

// Each returns the exit code.
int run_sweep(const Settings& settings);
int run_faults(const Settings& settings);
int run_deadlines(const Settings& settings);
int run_cycles(const Settings& settings);
int run_endurance(const Settings& settings);
int run_scaling(const Settings& settings);
int run_join(const Settings& settings);
int run_store(const Settings& settings);
int run_idle(const Settings& settings);
int run_waiting(const Settings& settings);
int run_plans(const Settings& settings);

}  // namespace bench
