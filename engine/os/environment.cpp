#include "os/environment.hpp"

#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <list>
#include <mutex>
#include <vector>

namespace tutti::os {

namespace {

void change_table(const char* assignment, bool adds) {
  static std::mutex mutex;
  static auto& tables = *new std::list<std::vector<char*>>;
  const std::scoped_lock lock(mutex);
  std::vector<char*>& table = tables.emplace_back();
  for (char** each = environ; each != nullptr && *each != nullptr; ++each) {
    if (*each != assignment) table.push_back(*each);
  }
  if (adds) table.push_back(const_cast<char*>(assignment));
  table.push_back(nullptr);
  std::atomic_ref(environ).store(table.data());
}

}  // namespace

const char* read_variable(const char* name) {
  return std::getenv(name);  // NOLINT(concurrency-mt-unsafe): there is no safe way
}

void add_variable(const char* assignment) { change_table(assignment, true); }
void remove_variable(const char* assignment) { change_table(assignment, false); }

}  // namespace tutti::os
