// Compiled by a test that expects the warning.

#include <tutti/version.hpp>

namespace {

inline int new_name() { return 0; }
TUTTI_DEPRECATED("0.2", "new_name()") inline int old_name() { return new_name(); }

}  // namespace

int main() { return old_name(); }
