#include "nccl/driver/system_info.hpp"

#include <array>

#include "core/util/text.hpp"
#include "nccl/driver/libraries.hpp"

namespace tutti::nccl {

int nccl_version() {
  int number = 0;
  if (libraries().ncclGetVersion != nullptr) libraries().ncclGetVersion(&number);
  return number;
}

SystemInfo system_info() {
  const Libraries& api = libraries();
  SystemInfo found{.problem = api.problem};
  int number = 0;
  if (api.cuDriverGetVersion != nullptr && api.cuDriverGetVersion(&number) == CUDA_SUCCESS) {
    found.driver = core::format("CUDA {}.{}", number / 1000, number % 1000 / 10);
  }
  if (!api.has_started_cuda) return found;
  if (nccl_version() != 0) found.nccl = version_name(nccl_version());
  int count = 0;
  api.cuDeviceGetCount(&count);
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    CUdevice device = 0;
    std::array<char, 256> name{};
    std::size_t bytes = 0;
    api.cuDeviceGet(&device, ordinal);
    api.cuDeviceGetName(name.data(), name.size() - 1, device);
    api.cuDeviceTotalMem(&bytes, device);
    found.gpus.push_back(core::format("{}, {} GiB", name.data(), bytes >> 30U));
  }
  return found;
}

Status copy_now(std::byte* to, const std::byte* from, std::size_t bytes) {
  const CUresult result = libraries().cuMemcpy(reinterpret_cast<CUdeviceptr>(to),
                                               reinterpret_cast<CUdeviceptr>(from), bytes);
  return {result == CUDA_SUCCESS ? Status::Outcome::ok : Status::Outcome::failed, "cuMemcpy",
          result};
}

}  // namespace tutti::nccl
