#include "os/shared_memory.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include <bit>
#include <cerrno>

#include "core/util/fork_generation.hpp"
#include "os/retry.hpp"

namespace tutti::os {

UniqueFd reserve_shared_memory(std::size_t bytes, Pages pages) {
  // Going past this limit would raise SIGXFSZ.
  if (rlimit limit{}; ::getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < bytes) {
    errno = EFBIG;
    return {};
  }
  UniqueFd memory =
      UniqueFd::from([] { return ::memfd_create("tutti", MFD_CLOEXEC | MFD_ALLOW_SEALING); });
  const auto length = static_cast<off_t>(bytes);
  const auto allocate = [&] {
    return pages == Pages::at_once ? ::fallocate(memory.get(), 0, 0, length)
                                   : ::ftruncate(memory.get(), length);
  };
  if (!memory || retry_interrupted(allocate) != 0 ||
      ::fcntl(memory.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    return {};
  }
  return memory;
}

bool allocate_pages(std::span<std::byte> part) {
  constexpr int populate_write = 23;  // MADV_POPULATE_WRITE, which older headers lack.
  const std::size_t into_page =
      reinterpret_cast<std::uintptr_t>(part.data()) % static_cast<std::size_t>(::getpagesize());
  const auto populate = [&] {
    return ::madvise(part.data() - into_page, part.size() + into_page, populate_write);
  };
  return retry_interrupted(populate) == 0 || (errno != ENOMEM && errno != EFAULT);
}

SharedMemory::SharedMemory(const UniqueFd& memory, std::size_t min_bytes, std::size_t max_bytes,
                           Pages pages)
    : fork_generation_(core::fork_count) {
  struct stat status{};
  const int seals = ::fcntl(memory.get(), F_GET_SEALS);
  if (seals < 0 || ::fstat(memory.get(), &status) != 0) return;
  const auto size = static_cast<std::size_t>(status.st_size);
  if ((seals & F_SEAL_SHRINK) == 0 || size < min_bytes || size > max_bytes ||
      !std::has_single_bit(size)) {
    errno = EINVAL;
    return;
  }
  const int flags = MAP_SHARED | (pages == Pages::at_once ? MAP_POPULATE : 0);
  void* const start = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, flags, memory.get(), 0);
  if (start == MAP_FAILED) return;
  ::madvise(start, size, MADV_DONTFORK);
  // A core dump would allocate every page.
  if (pages == Pages::on_demand) ::madvise(start, size, MADV_DONTDUMP);
  bytes_ = {static_cast<std::byte*>(start), size};
}

SharedMemory::~SharedMemory() {
  if (*this && fork_generation_ == core::fork_count) ::munmap(bytes_.data(), bytes_.size());
}

bool read_from_process(int process, const std::array<RemoteRead, 2>& parts) {
  std::array<iovec, 2> local{};
  std::array<iovec, 2> remote{};
  std::size_t total = 0;
  for (std::size_t i = 0; i < parts.size(); ++i) {
    const auto [address, into] = parts[i];
    local[i] = {into.data(), into.size()};
    remote[i] = {reinterpret_cast<void*>(address), into.size()};  // NOLINT(*-int-to-ptr)
    total += into.size();
  }
  const ssize_t moved =
      ::process_vm_readv(process, local.data(), local.size(), remote.data(), remote.size(), 0);
  if (moved >= 0) errno = EFAULT;  // For a short read.
  return std::cmp_equal(moved, total);
}

}  // namespace tutti::os
