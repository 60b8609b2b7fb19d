// A data-parallel classifier for Fashion-MNIST. Try: tutti run -n 2 -- ./train

#include <CLI/CLI.hpp>

#include <cstdio>
#include <exception>
#include <filesystem>
#include <stdexcept>
#include <string>

#include "trainer.hpp"

namespace {

constexpr const char* debian_directory = "/usr/share/datasets/fashion-mnist";

struct Arguments {
  std::string data;
  std::string device = "auto";
  bool generated = false;
  train::Settings settings;
};

#ifdef TUTTI_HAS_CUDA
bool wants_gpu(const std::string& device) {
  return device == "gpu" || (device == "auto" && tutti::gpu_count() > 0);
}
std::unique_ptr<train::Kernels> make_kernels(int device) {
  return device == tutti::no_gpu ? train::make_cpu_kernels() : train::make_gpu_kernels(device);
}
#else
bool wants_gpu(const std::string& device) {
  if (device == "gpu") throw std::runtime_error("this build has no CUDA; use --device cpu");
  return false;
}
std::unique_ptr<train::Kernels> make_kernels(int /*device*/) { return train::make_cpu_kernels(); }
#endif

asio::awaitable<void> job(tutti::Engine& engine, const Arguments& arguments) {
  const bool installed = std::filesystem::exists(debian_directory);
  const bool generated = arguments.generated || (arguments.data.empty() && !installed);
  const std::string directory = arguments.data.empty() ? debian_directory : arguments.data;
  const train::Dataset data =
      generated ? train::generate_dataset() : train::read_dataset(directory);
  const bool gpu = wants_gpu(arguments.device);

  const tutti::Group world =
      co_await engine.join({.device = gpu ? tutti::local_gpu : tutti::no_gpu});
  if (world.rank() == 0) {
    if (generated && !arguments.generated) {
      std::printf(
          "Fashion-MNIST was not found: install dataset-fashion-mnist, or give --data DIR\n");
    }
    std::printf("training on %zu %s images, with %d %s on the %s\n", data.training.labels.size(),
                generated ? "generated" : "Fashion-MNIST", world.size(),
                world.size() == 1 ? "rank" : "ranks", gpu ? "GPU" : "CPU");
  }
  co_await train::train(world, make_kernels(world.device()), data, arguments.settings);
}

}  // namespace

int main(int argc, char** argv) try {
  Arguments arguments;
  train::Settings& settings = arguments.settings;
  const auto count = CLI::Range(1, 1 << 30);
  CLI::App app{
      "Trains a classifier on Fashion-MNIST, data-parallel over the ranks of a tutti job."};
  CLI::Option* const data =
      app.add_option("--data", arguments.data, "The folder with the IDX files, gzipped or not");
  app.add_flag("--generated", arguments.generated, "Train on generated data")->excludes(data);
  app.add_option("--steps", settings.max_steps, "Stop after this many steps")->check(count);
  app.option_defaults()->always_capture_default();
  app.add_option("--device", arguments.device, "auto takes the GPU if there is one")
      ->transform(CLI::IsMember({"auto", "cpu", "gpu"}, CLI::ignore_case));
  app.add_option("--epochs", settings.epochs, "Passes over the training set")->check(count);
  app.add_option("--batch", settings.batch, "Images in a step, over all ranks")->check(count);
  app.add_option("--rate", settings.rate, "The first learning rate, which falls to 0")
      ->check(CLI::Range(0.0F, 10.0F));
  app.add_option("--seed", settings.seed, "For the first weights and the order of the images");
  app.add_option("--log-every", settings.log_every, "Steps between two lines of progress")
      ->check(count);
  CLI11_PARSE(app, argc, argv);

  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  return tutti::run([&](tutti::Engine& engine) { return job(engine, arguments); });
} catch (const std::exception& error) {
  std::fprintf(stderr, "train: %s\n", error.what());
  return 1;
}
