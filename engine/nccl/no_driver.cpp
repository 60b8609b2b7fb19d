// Takes the place of system_driver.cpp in a build without CUDA.

#include "nccl/driver.hpp"

namespace tutti::nccl {

std::shared_ptr<Driver> system_driver() { return nullptr; }

}  // namespace tutti::nccl
