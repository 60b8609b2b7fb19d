// libFuzzer on the target that TUTTI_FUZZ_TARGET names. The first argument is its corpus, which
// gets the seeds. With no target, it lists them.

#include <cstdio>
#include <cstdlib>
#include <fstream>

#include "fuzz/targets.hpp"
#include "os/environment.hpp"

namespace {
bool (*run_target)(std::string_view) = nullptr;
}

// NOLINTBEGIN(readability-identifier-naming, readability-non-const-parameter): libFuzzer's own
extern "C" int LLVMFuzzerInitialize(int* argc, char*** argv) {
  const char* const wanted = tutti::os::read_variable("TUTTI_FUZZ_TARGET");
  for (const fuzz::Target& target : fuzz::all_targets()) {
    if (wanted == nullptr) std::puts(target.name);
    if (wanted == nullptr || std::string_view(wanted) != target.name) continue;
    run_target = target.run;
    for (int number = 0; const std::string& seed : target.seeds) {
      if (*argc > 1) std::ofstream((*argv)[1] + ("/seed-" + std::to_string(number++))) << seed;
    }
    return 0;
  }
  if (wanted != nullptr) std::printf("'%s' is not a target; with none, this lists them\n", wanted);
  std::fflush(stdout);
  std::_Exit(wanted == nullptr ? 0 : 2);
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  run_target({reinterpret_cast<const char*>(data), size});
  return 0;
}
// NOLINTEND(readability-identifier-naming, readability-non-const-parameter)
