#pragma once

#include <malloc.h>

#include <cstddef>
#include <fstream>
#include <stdexcept>
#include <string>

namespace bench {

inline double kibibytes(std::size_t bytes) { return static_cast<double>(bytes) / 1024; }

/// In KiB: what has been allocated and not freed.
inline double heap_in_use() {
  const auto heap = ::mallinfo2();
  return kibibytes(heap.uordblks + heap.hblkhd);
}

/// The number after `key` in a file such as /proc/meminfo.
inline double read_figure(const std::string& path, const std::string& key) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with(key)) return std::stod(line.substr(key.size()));
  }
  throw std::runtime_error(path + " has no " + key);
}

/// In KiB: a figure of this process, such as "VmRSS:".
inline double process_memory(const std::string& key) {
  return read_figure("/proc/self/status", key);
}

/// In KiB, once the allocator has given back what is free.
inline double resident_memory() {
  ::malloc_trim(0);
  return process_memory("VmRSS:");
}

/// How far the process's resident memory rises from now on.
class MemoryMeter {
 public:
  MemoryMeter() : start_(resident_memory()) {
    std::ofstream("/proc/self/clear_refs") << "5";  // Forgets the peak.
  }

  /// In KiB.
  [[nodiscard]] double peak() const { return process_memory("VmHWM:") - start_; }

 private:
  double start_;
};

}  // namespace bench
