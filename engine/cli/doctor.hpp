#pragma once

#include <string>

namespace tutti::cli {

/// `tutti doctor`. Returns 1 if it has found a problem.
int examine();

/// Runs one rank of the doctor's self-test. `path` is "shm", "tcp" or "gpu".
int run_self_test(const std::string& path);

/// Returns a description such as "Asio 1.36.0 on epoll".
std::string describe_loop();
bool loop_uses_io_uring();

}  // namespace tutti::cli
