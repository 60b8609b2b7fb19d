#pragma once

// What a driver shares with the ranks that it starts.

#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <stdexcept>
#include <string>

#include "cli/process.hpp"

namespace soak {

/// The first promise that a job has broken.
struct Violation {
  void violate(const std::string& what) {
    if (!has_violation.exchange(true)) what.copy(violation.data(), violation.size() - 1);
  }

  std::atomic<bool> has_violation = false;
  std::array<char, 2000> violation{};
};

/// Child processes inherit it.
inline tutti::cli::File make_shared_file(std::size_t size) {
  tutti::cli::File file(tutti::cli::checked(::memfd_create("soak", 0), "memfd_create"));
  tutti::cli::checked(::ftruncate(file.get(), static_cast<off_t>(size)), "ftruncate");
  return file;
}

template <class T>
T& map_shared(int file) {
  void* const memory = ::mmap(nullptr, sizeof(T), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (memory == MAP_FAILED) throw std::runtime_error("the shared memory cannot be mapped");
  return *static_cast<T*>(memory);
}

}  // namespace soak
