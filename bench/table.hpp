#pragma once

// A sweep's rows, in the columns of nccl-tests.

#include "results.hpp"
#include "settings.hpp"

namespace bench {

void print_table_heading(const Settings& settings);
void print_table_row(const Settings& settings, const Row& row);

}  // namespace bench
