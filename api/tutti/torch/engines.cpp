#include "tutti/torch/engines.hpp"

#include <algorithm>
#include <cstdlib>
#include <list>
#include <map>
#include <mutex>

#include "tutti/torch/errors.hpp"
#include "tutti/torch/operation.hpp"
#include "tutti/torch/per_process.hpp"
#include "tutti/torch/work.hpp"

namespace tutti::pytorch {
namespace {

struct Engines {
  std::mutex mutex;
  std::map<int, Engine> by_device;
};

/// A store may outlive a job, and under torchrun the processes too. So each join has its own keys.
std::string fresh_prefix(c10d::Store& store, int rank) {
  const char* const restarts = std::getenv("TORCHELASTIC_RESTART_COUNT");  // NOLINT(*-mt-unsafe)
  const std::string attempt = c10::str("tutti/", restarts != nullptr ? restarts : "0", "/");
  return c10::str(attempt, store.add(c10::str(attempt, "joins/", rank), 1), "/");
}

}  // namespace

Engine& engine_for(int device) {
  auto& engines = per_process<Engines>();
  const std::scoped_lock lock(engines.mutex);
  return engines.by_device.try_emplace(device, own_thread).first->second;
}

Group join(c10d::Store& store, int rank, int size, Timeout timeout, std::string_view name) {
  const std::string prefix = fresh_prefix(store, rank);
  int round = 0;
  const auto all_gather = [&](std::span<const std::byte> mine, std::span<std::byte> all) {
    std::vector<std::string> keys;
    keys.reserve(static_cast<std::size_t>(size));
    for (int peer = 0; peer < size; ++peer) keys.push_back(c10::str(prefix, round, "/", peer));
    ++round;
    const auto* const bytes = reinterpret_cast<const std::uint8_t*>(mine.data());
    store.set(keys.at(static_cast<std::size_t>(rank)), std::vector(bytes, bytes + mine.size()));
    for (const std::vector<std::uint8_t>& value : store.multiGet(keys)) {
      if (value.size() != mine.size())
        refuse("a peer runs another release of tutti; install the same one for all ranks");
      std::ranges::copy(std::as_bytes(std::span(value)), all.begin());
      all = all.subspan(value.size());
    }
  };
  return result_of(engine_for().join(
      {.rank = rank, .size = size, .timeout = timeout, .name = name, .all_gather = all_gather}));
}

void abort_engines(std::string_view reason) {
  auto& engines = per_process<Engines>();
  const std::scoped_lock lock(engines.mutex);
  for (auto& [device, engine] : engines.by_device) engine.abort(reason);
}

void shut_down_engines(Timeout timeout) {
  auto& engines = per_process<Engines>();
  std::list<BasicWork<ShutdownReport>> shutdowns;
  {
    const std::scoped_lock lock(engines.mutex);
    for (auto& [device, engine] : engines.by_device) shutdowns.push_back(engine.shutdown(timeout));
  }
  for (const auto& shutdown : shutdowns) block_on(shutdown);
  Operation::reap_all();
  drain_futures();
  for (const auto& shutdown : shutdowns) {
    const ShutdownReport report = shutdown.sync();
    if (!report.clean()) throw BackendError(report.cut_off().front());
  }
}

}  // namespace tutti::pytorch
