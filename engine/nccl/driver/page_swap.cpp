#include "nccl/driver/page_swap.hpp"

#include <array>
#include <vector>

namespace tutti::nccl {
namespace {

std::vector<CUmemAccessDesc> access_to(const Libraries& api, CUdeviceptr address) {
  std::vector<CUmemAccessDesc> granted;
  int count = 0;
  api.cuDeviceGetCount(&count);
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    CUmemAccessDesc access{};
    access.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    access.location.id = ordinal;
    access.flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
    unsigned long long flags = 0;
    if (api.cuMemGetAccess(&flags, &access.location, address) == CUDA_SUCCESS && flags != 0)
      granted.push_back(access);
  }
  return granted;
}

}  // namespace

CUresult swap_pages(const Libraries& api, void* one, void* other) {
  const std::array addresses{reinterpret_cast<CUdeviceptr>(one),
                             reinterpret_cast<CUdeviceptr>(other)};
  const std::vector access = access_to(api, addresses[0]);
  std::array<CUmemGenericAllocationHandle, 2> pages{};
  std::size_t size = 0;
  CUresult result = api.cuMemGetAddressRange(nullptr, &size, addresses[0]);
  const auto then = [&](const auto& function, auto... arguments) {
    if (result == CUDA_SUCCESS) result = function(arguments...);
  };
  then(api.cuMemRetainAllocationHandle, pages.data(), one);
  then(api.cuMemRetainAllocationHandle, &pages[1], other);
  for (const CUdeviceptr address : addresses) then(api.cuMemUnmap, address, size);
  for (std::size_t i = 0; i < 2; ++i) {
    then(api.cuMemMap, addresses.at(i), size, 0U, pages.at(1 - i), 0U);
    then(api.cuMemSetAccess, addresses.at(i), size, access.data(), access.size());
  }
  for (const CUmemGenericAllocationHandle each : pages) {
    if (each != 0) api.cuMemRelease(each);
  }
  return result;
}

}  // namespace tutti::nccl
