#include "program.hpp"

#include <CLI/CLI.hpp>

#include <unistd.h>

#include <cstdio>
#include <exception>
#include <filesystem>
#include <stdexcept>
#include <string>

namespace train {
namespace {

constexpr const char* debian_directory = "/usr/share/datasets/fashion-mnist";

/// Before the training, so that none is lost.
std::string check_folder(const std::string& file) {
  const std::filesystem::path folder = std::filesystem::absolute(file).parent_path();
  if (!std::filesystem::is_directory(file) && ::access(folder.c_str(), W_OK) == 0) return {};
  return "cannot write " + file + "; give a file in a folder that you may write";
}

asio::awaitable<void> job(tutti::Engine& engine, const Program& program,
                          const Arguments& arguments) {
  const bool installed = std::filesystem::exists(debian_directory);
  const bool generated = arguments.generated || (arguments.data.empty() && !installed);
  const std::string directory = arguments.data.empty() ? debian_directory : arguments.data;
  const Dataset data = generated ? generate_dataset() : read_dataset(directory);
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
  Supplies supplies{arguments, data, make_kernels(world.device())};
  co_await program.body(world, supplies);
}

}  // namespace

#ifdef TUTTI_HAS_CUDA
bool wants_gpu(const std::string& device) {
  return device == "gpu" || (device == "auto" && tutti::gpu_count() > 0);
}
std::unique_ptr<Kernels> make_kernels(int device) {
  return device == tutti::no_gpu ? make_cpu_kernels() : make_gpu_kernels(device);
}
#else
bool wants_gpu(const std::string& device) {
  if (device == "gpu") throw std::runtime_error("this build has no CUDA; use --device cpu");
  return false;
}
std::unique_ptr<Kernels> make_kernels(int /*device*/) { return make_cpu_kernels(); }
#endif

int run(const Program& program, int argc, char** argv) try {
  Arguments arguments;
  Settings& settings = arguments.settings;
  const auto count = CLI::Range(1, 1 << 30);
  CLI::App app{program.description};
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
  if (program.kind == Program::Kind::pipeline) {
    app.add_option("--stages", arguments.stages, "Ranks in a pipeline")
        ->check(CLI::Range(1, static_cast<int>(Network::depth)));
    app.add_option("--microbatches", arguments.microbatches,
                   "Parts of a pipeline's share of a batch")
        ->check(CLI::Range(1, 1024));
  } else {
    app.add_option("--bucket-kib", arguments.bucket_kib,
                   "Gradients are summed once there are this many KiB of them")
        ->check(CLI::Range(0, 1 << 30));
    app.add_flag("--no-overlap", arguments.no_overlap, "Await each sum before computing on");
    app.add_option("--save", arguments.save, "Write the trained model to this file, for `service`")
        ->check(check_folder);
  }
  if (program.kind == Program::Kind::elastic) {
    app.add_option("--kill-rank", arguments.victim, "A rank that kills itself")
        ->default_str("")
        ->check(CLI::NonNegativeNumber);
    app.add_option("--kill-step", arguments.fatal_step, "After which step it does")->check(count);
  }
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }

  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  return tutti::run([&](tutti::Engine& engine) { return job(engine, program, arguments); });
} catch (const std::exception& error) {
  std::fprintf(stderr, "train: %s\n", error.what());
  return 1;
}

}  // namespace train
