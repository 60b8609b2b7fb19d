#include "bench_context.hpp"

#include <fstream>

namespace bench {
namespace {

tutti::Stream stream_for(const Settings& settings, int device) {
  if (device == tutti::no_gpu) return {};
  const tutti::Stream own = open_gpu(device);
  return settings.null_stream ? nullptr : own;
}

}  // namespace

BenchContext::BenchContext(tutti::Engine& engine, const Settings& settings, tutti::Group world)
    : engine(engine),
      settings(settings),
      world(std::move(world)),
      stream(stream_for(settings, this->world.device())),
      report(settings, this->world.rank(), this->world.size(), describe_machine(settings)) {
  (settings.mode == Mode::on ? options.on : options.after) = stream;
  options.timeout = settings.timeout;
}

asio::awaitable<void> BenchContext::connect_raw() {
  RawNccl::Id id = world.rank() == 0 ? make_raw_id() : RawNccl::Id{};
  co_await world.broadcast(id, 0);
  raw = make_raw_nccl(id, world.rank(), world.size(), stream);
}

int run_on_stage(const Settings& settings, asio::awaitable<void> (*body)(BenchContext&)) {
  const auto job = [&](tutti::Engine& engine) -> asio::awaitable<void> {
    const tutti::Group world = co_await engine.join({.device = settings.device()});
    BenchContext stage(engine, settings, world);
    co_await body(stage);
  };
  return tutti::run(job, {.engine = {.max_pending = SIZE_MAX}});
}

std::string describe_machine(const Settings& settings) {
  if (settings.backend == Backend::nccl) return describe_gpu();
  std::ifstream cpus("/proc/cpuinfo");
  for (std::string line; std::getline(cpus, line);) {
    if (line.starts_with("model name")) return "the host," + line.substr(line.find(':') + 1);
  }
  return "the host";
}

}  // namespace bench
