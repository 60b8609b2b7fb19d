// The trainer of train/, which here outlives a rank and takes its replacement. Try:
//   tutti run -n 4 --respawn 1 -- ./elastic --kill-rank 1

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>

#include "train/trainer.hpp"

namespace {

using asio::awaitable;
using train::Trainer;

constexpr std::size_t steps_between_looks = 10;

/// Ranks hear of a replacement at different times, and must all call `recover` at the same point.
awaitable<bool> someone_waits(tutti::Group world) {
  std::array waiting{world.replacements_waiting()};
  co_await world.all_reduce(waiting, {.op = tutti::Op::max});
  co_return waiting[0] != 0;
}

/// Says whether it has finished, or has stopped to admit a replacement.
awaitable<bool> train_on(tutti::Group world, Trainer& trainer, const train::Arguments& arguments) {
  if (const tutti::Recovery& recovery = world.recovery(); recovery.generation != 0) {
    // Some survivors may have finished the step that failed on the others.
    const int source = co_await trainer.catch_up(world);
    if (world.rank() == 0) {
      std::printf("going on with %d ranks, %td of them new, from rank %d's model at step %zu\n",
                  world.size(), std::ranges::count(recovery.old_ranks, tutti::no_rank), source,
                  trainer.steps_done());
    }
  }
  while (!trainer.finished()) {
    co_await trainer.step(world);
    if (world.world_rank(world.rank()) == arguments.victim &&
        trainer.steps_done() >= arguments.fatal_step) {
      std::raise(SIGKILL);
    }
    if (trainer.steps_done() % steps_between_looks != 0) continue;
    const bool grows = co_await someone_waits(world);
    if (grows) co_return false;
  }
  co_await trainer.conclude(world);
  co_return true;
}

awaitable<void> body(tutti::Group world, train::Supplies& supplies) {
  Trainer trainer(supplies);
  for (;;) {
    try {
      const bool finished = co_await train_on(world, trainer, supplies.arguments);
      if (finished) co_return;
    } catch (const tutti::Error& error) {
      // Regrouping mends only the loss of a rank.
      if (!error.recoverable()) throw;
      std::printf("%s\n", error.what());
    }
    world = co_await world.recover();
  }
}

}  // namespace

int main(int argc, char** argv) {
  return train::run({"Trains a classifier on Fashion-MNIST, while ranks are lost and replaced.",
                     train::Program::Kind::elastic, body},
                    argc, argv);
}
