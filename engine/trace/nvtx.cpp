#include "trace/nvtx.hpp"

#ifdef TUTTI_HAS_NVTX
#include <nvtx3/nvToolsExt.h>

#include <cstdlib>

namespace tutti::trace {
namespace {

nvtxDomainHandle_t domain() {
  static auto* const own = nvtxDomainCreateA("tutti");
  return own;
}

}  // namespace

bool profiler_is_attached() {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): there is no safe way
  return std::getenv("NVTX_INJECTION64_PATH") != nullptr && domain() != nullptr;
}

std::uint64_t begin_range(const std::string& name) {
  nvtxEventAttributes_t attributes{};
  attributes.version = NVTX_VERSION;
  attributes.size = NVTX_EVENT_ATTRIB_STRUCT_SIZE;
  attributes.messageType = NVTX_MESSAGE_TYPE_ASCII;
  attributes.message.ascii = name.c_str();
  return nvtxDomainRangeStartEx(domain(), &attributes);
}

void end_range(std::uint64_t range) { nvtxDomainRangeEnd(domain(), range); }

}  // namespace tutti::trace

#else

namespace tutti::trace {

bool profiler_is_attached() { return false; }
std::uint64_t begin_range(const std::string& /*name*/) { return 0; }
void end_range(std::uint64_t /*range*/) {}

}  // namespace tutti::trace

#endif
