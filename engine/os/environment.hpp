#pragma once

namespace tutti::os {

/// Null if it is not set.
const char* read_variable(const char* name);

/// Adds "NAME=value", which must last for good. Unlike `setenv`, it frees nothing that another
/// thread may be reading.
void add_variable(const char* assignment);
/// Takes that same string out again, unless the program has replaced it.
void remove_variable(const char* assignment);

}  // namespace tutti::os
