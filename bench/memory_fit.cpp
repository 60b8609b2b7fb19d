#include "memory_fit.hpp"

#include <sys/resource.h>

#include "memory_meter.hpp"
#include "os/machine.hpp"

namespace bench {
namespace {

/// For one of that many ranks on this machine.
std::size_t host_room(std::size_t ranks) {
  const auto bytes = [](double kibibytes) { return static_cast<std::size_t>(kibibytes) << 10U; };
  const std::size_t machine =
      std::min(bytes(read_figure("/proc/meminfo", "MemAvailable:")), tutti::os::memory_limit());
  rlimit space{};
  ::getrlimit(RLIMIT_AS, &space);
  const std::size_t mapped = bytes(process_memory("VmSize:"));
  return std::min(machine / ranks, std::max<std::size_t>(space.rlim_cur, mapped) - mapped);
}

}  // namespace

asio::awaitable<std::size_t> largest_size_that_fits(const BenchContext& stage) {
  const std::array own{tutti::os::this_machine().kernel,
                       static_cast<std::uint64_t>(stage.world.device())};
  std::vector<std::uint64_t> all(own.size() * static_cast<std::size_t>(stage.world.size()));
  co_await stage.world.all_gather(own, all);
  std::size_t on_machine = 0;
  std::size_t on_gpu = 0;
  for (std::size_t i = 0; i < all.size(); i += 2) {
    on_machine += all[i] == own[0] ? 1U : 0U;
    on_gpu += all[i] == own[0] && all[i + 1] == own[1] ? 1U : 0U;
  }
  // An input and an output for each operation of a batch, and two more to fill and check them. The
  // last share covers uneven blocks, and the library's own memory.
  const std::size_t buffers = 2 * stage.settings.aggregated;
  const bool on_host = stage.world.device() == tutti::no_gpu;
  std::array<std::uint64_t, 1> most{host_room(on_machine) / ((on_host ? buffers : 0) + 3)};
  if (!on_host) most[0] = std::min(most[0], gpu_memory_free() / on_gpu / (buffers + 2));
  co_await stage.world.all_reduce(most, {.op = tutti::Op::min});
  co_return most[0];
}

}  // namespace bench
