#include "os/exit_guard.hpp"

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <iostream>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "core/util/fork_generation.hpp"

namespace tutti::os {
namespace {

struct Guarded {
  std::weak_ptr<BlockingPool> blocking_pool;
  std::function<void()> stop;
};

struct Guards {
  std::mutex mutex;
  std::vector<Guarded> all;
  std::atomic<unsigned> owner = core::fork_count.load();
  std::atomic<int> renewals = 0;
  std::atomic<bool> exiting = false;
};

Guards& guards() {
  static auto* const instance = new Guards;
  return *instance;
}

void before_exit(int status, void* /*argument*/) {
  using namespace std::chrono_literals;
  if (guards().owner != core::fork_count) return;
  guards().exiting = true;
  std::unique_lock lock(guards().mutex);
  const std::vector<Guarded> all = std::exchange(guards().all, {});
  lock.unlock();

  for (const Guarded& each : all) each.stop();
  const core::TimePoint limit = core::Clock::now() + 2s;
  for (const Guarded& each : all) {
    const auto blocking_pool = each.blocking_pool.lock();
    while (blocking_pool && blocking_pool->busy()) {
      if (core::Clock::now() > limit) exit_now(status);
      std::this_thread::sleep_for(1ms);
    }
  }
}

}  // namespace

void guard_exit(const std::shared_ptr<BlockingPool>& blocking_pool, std::function<void()> stop) {
  const std::scoped_lock lock(guards().mutex);
  if (guards().owner.exchange(core::fork_count) != core::fork_count) guards().all.clear();
  std::erase_if(guards().all, [](const Guarded& each) { return each.blocking_pool.expired(); });
  guards().all.push_back({blocking_pool, std::move(stop)});
  renew_exit_guard();
}

void renew_exit_guard() {
  // A handler cannot be unregistered. After this many, CUDA and NCCL have long registered theirs.
  constexpr int max_renewals = 64;
  if (guards().renewals >= max_renewals) return;
  ++guards().renewals;
  ::on_exit(before_exit, nullptr);
}

bool exiting() { return guards().exiting; }

void exit_now(int status) {
  std::cout.flush();
  std::fflush(nullptr);
  std::_Exit(status);
}

}  // namespace tutti::os
