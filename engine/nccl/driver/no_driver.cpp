// What stands in for the driver in a build without CUDA.

#include "nccl/driver/driver.hpp"
#include "nccl/driver/system_info.hpp"

namespace tutti::nccl {

std::shared_ptr<Driver> system_driver() { return nullptr; }

SystemInfo system_info() { return {.problem = "this build has no CUDA support (see TUTTI_CUDA)"}; }

int nccl_version() { return 0; }

Status copy_now(std::byte* /*to*/, const std::byte* /*from*/, std::size_t /*bytes*/) {
  return {Status::Outcome::failed, "cuMemcpy"};
}

}  // namespace tutti::nccl
