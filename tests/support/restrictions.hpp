#pragma once

#include <string>

namespace test {

/// Takes from this process what a container might: "memory" (it can neither make nor map shared
/// memory), "large-memory" (no more than 128 KiB in one piece), "address-space" (all but 4 MiB
/// more than it has), "descriptors", "threads", "pull" or "io_uring".
void restrict_process(const std::string& what);

/// A line for each shared mapping of this process, with its size and its name, without Asio's.
std::string shared_mappings();

}  // namespace test
