#pragma once

// The process's engines: one for host memory, and one for each GPU that it uses.

#include <torch/csrc/distributed/c10d/Store.hpp>

#include "tutti/engine.hpp"

namespace tutti::pytorch {

Engine& engine_for(int device = no_gpu);

/// Makes a job of the `size` processes that share `store`.
Group join(c10d::Store& store, int rank, int size, Timeout timeout,
           std::string_view name = "world");

/// Fails all groups of this process on all their ranks, with `reason` in the error.
void abort_engines(std::string_view reason);

/// Lets pending works finish, and ends all groups of this process. Throws a BackendError if a work
/// was cut off, or has failed without the program seeing it.
void shut_down_engines(Timeout timeout);

}  // namespace tutti::pytorch
