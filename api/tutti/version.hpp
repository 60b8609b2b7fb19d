#pragma once

#define TUTTI_VERSION "0.1.0"
// NOLINTBEGIN(modernize-macro-to-enum): they are for #if
#define TUTTI_VERSION_MAJOR 0
#define TUTTI_VERSION_MINOR 1
#define TUTTI_VERSION_PATCH 0
// NOLINTEND(modernize-macro-to-enum)

/// For tutti's own headers: marks an old name that forwards to `replacement`.
/// Define TUTTI_NO_DEPRECATION_WARNINGS to silence it.
#ifdef TUTTI_NO_DEPRECATION_WARNINGS
#define TUTTI_DEPRECATED(since, replacement)
#else
#define TUTTI_DEPRECATED(since, replacement) \
  [[deprecated("since tutti " since ": use " replacement)]]
#endif
