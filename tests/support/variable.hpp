#pragma once

#include <cstdlib>
#include <string>

namespace test {

/// From the environment, or empty. No other thread may be setting any.
inline std::string variable(const char* name) {
  const char* const value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): see above
  return value == nullptr ? "" : value;
}

}  // namespace test
