#include "os/heap.hpp"

#include <malloc.h>

#include <mutex>
#include <string_view>

#include "os/environment.hpp"

namespace tutti::os {
namespace {

/// Where glibc's own threshold starts, and where it stops rising.
constexpr int min_threshold = 128 << 10;
constexpr int max_threshold = 32 << 20;

bool user_has_chosen() {
  const char* const tunables = read_variable("GLIBC_TUNABLES");
  return read_variable("MALLOC_MMAP_THRESHOLD_") != nullptr ||
         read_variable("MALLOC_TRIM_THRESHOLD_") != nullptr ||
         (tunables != nullptr &&
          std::string_view(tunables).find("_threshold") != std::string_view::npos);
}

void count_scopes(int change) {
  static std::mutex mutex;
  static int scopes = 0;
  const std::scoped_lock lock(mutex);
  scopes += change;
  if (user_has_chosen()) return;
  const int threshold = scopes != 0 ? min_threshold : max_threshold;
  // NOLINTBEGIN(concurrency-mt-unsafe): it takes malloc's lock
  ::mallopt(M_MMAP_THRESHOLD, threshold);
  ::mallopt(M_TRIM_THRESHOLD, 2 * threshold);
  // NOLINTEND(concurrency-mt-unsafe)
}

}  // namespace

LargeBlocksMapped::LargeBlocksMapped() { count_scopes(1); }
LargeBlocksMapped::~LargeBlocksMapped() { count_scopes(-1); }

}  // namespace tutti::os
