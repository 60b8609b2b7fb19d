// A data-parallel classifier for Fashion-MNIST. Try: tutti run -n 2 -- ./train

#include "program.hpp"

namespace {

asio::awaitable<void> body(tutti::Group world, train::Trainer& trainer,
                           const train::Arguments& /*arguments*/) {
  while (!trainer.finished()) co_await trainer.step(world);
  co_await trainer.conclude(world);
}

}  // namespace

int main(int argc, char** argv) {
  return train::run(
      {"Trains a classifier on Fashion-MNIST, data-parallel over the ranks of a tutti job.", false,
       body},
      argc, argv);
}
