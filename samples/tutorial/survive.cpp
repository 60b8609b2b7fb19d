#include <tutti/tutti.hpp>

#include <array>
#include <csignal>
#include <iostream>

namespace {

asio::awaitable<void> run_steps(tutti::Group group, int& step) {
  // After a failure some ranks may be a step ahead, so all go back to the earliest.
  std::array earliest{step};
  co_await group.all_reduce(earliest, {.op = tutti::Op::min});

  for (step = earliest[0]; step <= 4; ++step) {
    if (group.world_rank(group.rank()) == 2 && step == 3) std::raise(SIGKILL);
    std::array ranks{1};
    co_await group.all_reduce(ranks);
    if (group.rank() == 0) std::cout << "step " << step << " ran on " << ranks[0] << " ranks\n";
  }
}

asio::awaitable<void> job(tutti::Engine& engine) {
  tutti::Group world = co_await engine.join();
  int step = 1;
  for (;;) {
    try {
      co_await run_steps(world, step);
      co_return;
    } catch (const tutti::Error& error) {
      if (!error.recoverable()) throw;
      if (world.rank() == 0) std::cout << error.what() << '\n';
    }
    world = co_await world.recover();  // C++ allows no co_await in a catch block
  }
}

}  // namespace

int main() { return tutti::run(job); }
