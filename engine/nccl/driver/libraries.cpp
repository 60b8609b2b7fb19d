#include "nccl/driver/libraries.hpp"

#include <dlfcn.h>

#include "core/util/text.hpp"

#define TUTTI_QUOTE(name) #name
#define TUTTI_FIND(name) find(library, TUTTI_QUOTE(name), out.name, missing);

namespace tutti::nccl {
namespace {

constexpr int oldest_nccl = 22700;

template <class Function>
void find(void* library, const char* name, Function& function, std::string& missing) {
  function = reinterpret_cast<Function>(::dlsym(library, name));
  if (function == nullptr) missing = name;
}

std::string load_cuda(Libraries& out) {
  void* const library = ::dlopen("libcuda.so.1", RTLD_NOW);
  if (library == nullptr) return "this machine has no NVIDIA driver (libcuda.so.1 was not found)";
  std::string missing;
  TUTTI_CUDA_FUNCTIONS(TUTTI_FIND)
  find(library, "cuStreamGetCaptureInfo_v2", out.capture_info, missing);
  if (!missing.empty())
    return core::format("the NVIDIA driver lacks {}; install a newer one", missing);
  const CUresult result = out.cuInit(0);
  if (result == CUDA_SUCCESS) return {};
  const char* words = "an unknown error";
  out.cuGetErrorString(result, &words);
  return core::format("CUDA cannot start: {}", words == nullptr ? "an unknown error" : words);
}

std::string load_nccl(Libraries& out) {
  out.program_has_nccl = ::dlopen("libnccl.so.2", RTLD_NOW | RTLD_NOLOAD) != nullptr;
  void* library = ::dlopen("libnccl.so.2", RTLD_NOW);
  const std::string problem =
      library == nullptr ? ::dlerror() : "";  // NOLINT(concurrency-mt-unsafe): it is per thread
  if (library == nullptr) library = ::dlopen(TUTTI_NCCL_DIRECTORY "/libnccl.so.2", RTLD_NOW);
  if (library == nullptr) {
    return core::format(
        "libnccl.so.2 could not be loaded ({}); install NCCL, or add its folder to LD_LIBRARY_PATH",
        problem);
  }
  return find_nccl(library, out);
}

}  // namespace

std::string find_nccl(void* library, Libraries& out) {
  std::string missing;
  TUTTI_NCCL_FUNCTIONS(TUTTI_FIND)
  int code = 0;
  Dl_info library_info{
      .dli_fname = "libnccl.so.2", .dli_fbase = {}, .dli_sname = {}, .dli_saddr = {}};
  if (out.ncclGetVersion != nullptr) {
    out.ncclGetVersion(&code);
    ::dladdr(reinterpret_cast<void*>(out.ncclGetVersion), &library_info);
  }
  const std::string name =
      core::format("NCCL {} at {}", version_name(code), library_info.dli_fname);
  if (code < oldest_nccl) {
    return name + " is too old; put 2.27 or newer first on LD_LIBRARY_PATH";
  }
  if (!missing.empty())
    return core::format("{} lacks {}; install NVIDIA's own build", name, missing);
  find(library, "ncclReduceScatterConfig", out.configured_reduce_scatter, missing);
  find(library, "ncclSetEncryption", out.set_encryption, missing);
  return {};
}

std::string version_name(int code) {
  const int major = code < 10000 ? 1000 : 10000;  // Up to 2.8, the code had a digit less.
  return core::format("{}.{}.{}", code / major, code % major / 100, code % 100);
}

const Libraries& libraries() {
  static const Libraries* const loaded = [] {
    auto* out = new Libraries;
    out->problem = load_cuda(*out);
    out->has_started_cuda = out->problem.empty();
    if (out->has_started_cuda) out->problem = load_nccl(*out);
    return out;
  }();
  return *loaded;
}

}  // namespace tutti::nccl
