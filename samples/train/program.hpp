#pragma once

// What the training samples share around the trainer: their flags, and the start of a rank.

#include <functional>
#include <string>

#include "trainer.hpp"

namespace train {

struct Arguments {
  std::string data;
  std::string device = "auto";
  bool generated = false;
  Settings settings;
  // For a sample that can lose a rank.
  int victim = -1;
  std::size_t fatal_step = 100;
};

struct Program {
  const char* description;
  bool can_lose_a_rank;
  asio::awaitable<void> (*body)(tutti::Group world, Trainer& trainer, const Arguments& arguments);
};

/// Reads the flags and the data, joins, and runs the body. Returns the exit code.
int run(const Program& program, int argc, char** argv);

}  // namespace train
