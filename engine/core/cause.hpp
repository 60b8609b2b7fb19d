#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/text.hpp"
#include "tutti/error.hpp"

namespace tutti::core {

/// Why something failed, in words that are true on every rank. An Error adds whose work it ended.
struct Cause {
  Errc code = Errc::aborted;
  std::string text{};
  std::vector<int> culprits{};  ///< World ranks.
};

/// The result of a check: nothing, or what is wrong.
using Fault = std::optional<Cause>;

template <class... Parts>
Cause invalid(const Parts&... parts) {
  return {Errc::invalid_argument, text(parts...)};
}

/// Refuses a negative length of time, given as the option `name`.
inline Fault check_timeout(std::string_view name, Timeout value) {
  const Duration length = value.value_or({});
  if (length >= Duration::zero()) return {};
  return invalid(name, " is ", length, "; give a length of time that is not negative");
}

}  // namespace tutti::core
