#pragma once

// What the training samples share: their flags, and the start of a rank.

#include <memory>
#include <string>

#include "course.hpp"

namespace train {

struct Arguments {
  std::string data;
  std::string device = "auto";
  bool generated = false;
  Settings settings;
  // For the data-parallel samples.
  std::size_t bucket_kib = 32;
  bool no_overlap = false;
  std::string save;
  // For the elastic one.
  int victim = -1;
  std::size_t fatal_step = 100;
  // For the pipeline.
  int stages = 2;
  std::size_t microbatches = 4;
};

/// What a rank starts with.
struct Supplies {
  const Arguments& arguments;
  const Dataset& data;
  std::unique_ptr<Kernels> kernels;
};

struct Program {
  enum class Kind : std::uint8_t { data_parallel, elastic, pipeline };

  const char* description;
  Kind kind;
  asio::awaitable<void> (*body)(tutti::Group world, Supplies& supplies);
};

/// `device` is auto, cpu or gpu.
bool wants_gpu(const std::string& device);
/// For that GPU, or with `tutti::no_gpu`, for the CPU.
std::unique_ptr<Kernels> make_kernels(int device);

/// Reads the flags and the data, joins, and runs the body. Returns the exit code.
int run(const Program& program, int argc, char** argv);

}  // namespace train
