#include "process/survivor.hpp"

#include <array>
#include <csignal>
#include <cstdlib>
#include <iostream>
#include <thread>

#include "support/memory.hpp"

namespace test {
namespace {

using namespace std::chrono_literals;

struct Survivor {
  [[nodiscard]] bool plays(std::string_view part) const {
    return name == part && world.world_rank(world.rank()) == victim;
  }

  [[nodiscard]] std::chrono::seconds timeout(int round) const {
    if (name == "survive-stall" && round == 3) return 1s;
    return name == "survive-hasty" ? 3s : 10min;
  }

  /// Returns when a replacement waits.
  asio::awaitable<void> work(const Ints& value) const {
    asio::steady_timer timer(co_await asio::this_coro::executor);
    for (int round = 1;; ++round) {
      if (round == 3 && plays("survive-stall")) co_await world.failed();
      value.fill(round);
      const tutti::Work loss =
          world.all_reduce(value, {.timeout = timeout(round), .label = "loss"});
      co_await loss.wait();
      if (!value.all(round * world.size())) std::cout << "WRONG DATA\n" << std::flush;
      if (round == 1) say_members();
      if (name == "survive-stall") continue;
      std::array waiting{world.replacements_waiting()};
      const tutti::Work vote = world.all_reduce(waiting, {.op = tutti::Op::max});
      co_await vote.wait();
      if (waiting[0] != 0) co_return;
      timer.expires_after(plays("survive-slow") ? 30ms : 2ms);
      co_await timer.async_wait();
    }
  }

  void say_members() const {
    std::string line = "members:";
    for (int rank = 0; rank < world.size(); ++rank)
      line += " " + std::to_string(world.world_rank(rank));
    std::cout << line + ". generation " + std::to_string(world.recovery().generation) + "\n"
              << std::flush;
  }

  std::string name;
  int victim;
  tutti::Group world;
};

void die_soon() {
  const char* const delay = std::getenv("DELAY_US");  // NOLINT(concurrency-mt-unsafe)
  std::thread([length = std::chrono::microseconds(std::stol(delay != nullptr ? delay : "0"))] {
    std::this_thread::sleep_for(length);
    std::raise(SIGKILL);
  }).detach();
}

}  // namespace

asio::awaitable<void> survive(tutti::Engine& engine, std::string name, bool gpu, int victim) {
  std::cout << "joining\n" << std::flush;
  Survivor self{name, victim, {}};
  self.world = co_await engine.join({.device = gpu ? tutti::local_gpu : tutti::no_gpu});
  if (self.plays("survive-joining")) std::raise(SIGKILL);
  const std::unique_ptr<Gpu> device = gpu ? make_real_gpu(self.world.device()) : nullptr;
  const Ints value(device.get(), 1000, 0);
  for (;;) {
    try {
      co_await self.work(value);
    } catch (const tutti::Error& error) {
      if (name == "survive-stall") throw;
      std::cout << error.code().message() + ": " + error.what() + "\n" << std::flush;
      if (!error.recoverable()) throw;
    }
    if (self.plays("survive-dying")) die_soon();
    self.world = co_await self.world.recover({.window = 4s});
  }
}

}  // namespace test
