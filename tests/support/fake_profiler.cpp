// A library that NVTX loads as a profiler. It prints each range as that ends.

#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>

#include <cstdio>
#include <string>
#include <vector>

namespace {

std::vector<std::string> names;

nvtxDomainHandle_t create_domain(const char* /*name*/) {
  return reinterpret_cast<nvtxDomainHandle_t>(&names);
}

nvtxRangeId_t begin(nvtxDomainHandle_t /*domain*/, const nvtxEventAttributes_t* attributes) {
  names.emplace_back(attributes->message.ascii);
  return names.size();
}

void end(nvtxDomainHandle_t /*domain*/, nvtxRangeId_t range) {
  std::printf("range: %s\n", names.at(range - 1).c_str());
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): NVTX looks it up
extern "C" int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t exports) {
  NvtxFunctionTable table = nullptr;
  unsigned size = 0;
  static_cast<const NvtxExportTableCallbacks*>(exports(NVTX_ETID_CALLBACKS))
      ->GetModuleFunctionTable(NVTX_CB_MODULE_CORE2, &table, &size);
  *table[NVTX_CBID_CORE2_DomainCreateA] = reinterpret_cast<NvtxFunctionPointer>(create_domain);
  *table[NVTX_CBID_CORE2_DomainRangeStartEx] = reinterpret_cast<NvtxFunctionPointer>(begin);
  *table[NVTX_CBID_CORE2_DomainRangeEnd] = reinterpret_cast<NvtxFunctionPointer>(end);
  return 1;
}
