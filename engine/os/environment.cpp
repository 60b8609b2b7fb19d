#include "os/environment.hpp"

#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <list>
#include <mutex>
#include <vector>

namespace tutti::os {

const char* read_variable(const char* name) {
  return std::getenv(name);  // NOLINT(concurrency-mt-unsafe): there is no safe way
}

void add_variable(const char* assignment) {
  static std::mutex mutex;
  static auto& tables = *new std::list<std::vector<char*>>;
  const std::scoped_lock lock(mutex);
  std::vector<char*>& table = tables.emplace_back();
  for (char** each = environ; each != nullptr && *each != nullptr; ++each) table.push_back(*each);
  table.insert(table.end(), {const_cast<char*>(assignment), nullptr});
  std::atomic_ref(environ).store(table.data());
}

}  // namespace tutti::os
