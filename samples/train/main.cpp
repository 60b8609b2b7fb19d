// A data-parallel classifier for Fashion-MNIST. Try: tutti run -n 2 -- ./train

#include "trainer.hpp"

namespace {

asio::awaitable<void> body(tutti::Group world, train::Supplies& supplies) {
  train::Trainer trainer(supplies);
  co_await trainer.use_symmetric_memory(world);
  while (!trainer.finished()) co_await trainer.step(world);
  co_await trainer.conclude(world);
}

}  // namespace

int main(int argc, char** argv) {
  return train::run(
      {"Trains a classifier on Fashion-MNIST, data-parallel over the ranks of a tutti job.",
       train::Program::Kind::data_parallel, body},
      argc, argv);
}
