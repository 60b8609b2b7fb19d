#pragma once

namespace test {

/// Sanitizers are slow, so the longest tests do less under them.
#ifdef TUTTI_SANITIZED
inline constexpr bool sanitized = true;
#else
inline constexpr bool sanitized = false;
#endif

}  // namespace test
