#include "nccl/libraries.hpp"

#include <dlfcn.h>

#include "core/text.hpp"

#define TUTTI_QUOTE(name) #name
#define TUTTI_FIND(name) find(library, TUTTI_QUOTE(name), out.name, missing);

namespace tutti::nccl {
namespace {

using core::text;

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
  if (!missing.empty()) return text("the NVIDIA driver lacks ", missing, "; install a newer one");
  const CUresult result = out.cuInit(0);
  if (result == CUDA_SUCCESS) return {};
  const char* words = "an unknown error";
  out.cuGetErrorString(result, &words);
  return text("CUDA cannot start: ", words == nullptr ? "an unknown error" : words);
}

std::string load_nccl(Libraries& out) {
  void* library = ::dlopen("libnccl.so.2", RTLD_NOW);
  if (library == nullptr) library = ::dlopen(TUTTI_NCCL_DIRECTORY "/libnccl.so.2", RTLD_NOW);
  if (library == nullptr) {
    return "libnccl.so.2 was not found; install NCCL, or add its folder to LD_LIBRARY_PATH";
  }
  std::string missing;
  TUTTI_NCCL_FUNCTIONS(TUTTI_FIND)
  int version = 0;
  if (out.ncclGetVersion != nullptr) out.ncclGetVersion(&version);
  if (version < oldest_nccl || !missing.empty()) {
    return text("NCCL ", version / 10000, ".", version / 100 % 100,
                " is too old; install 2.27 or newer");
  }
  find(library, "ncclCommRevoke", out.revoke, missing);
  return {};
}

}  // namespace

const Libraries& libraries() {
  static const Libraries* const loaded = [] {
    auto* out = new Libraries;
    out->problem = load_cuda(*out);
    if (out->problem.empty()) out->problem = load_nccl(*out);
    return out;
  }();
  return *loaded;
}

}  // namespace tutti::nccl
