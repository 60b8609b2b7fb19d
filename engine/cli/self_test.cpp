#include <algorithm>
#include <stdexcept>
#include <vector>

#include "cli/doctor.hpp"
#include "core/util/text.hpp"
#include "executor/asio_config.hpp"
#include "nccl/driver/driver.hpp"
#include "nccl/driver/system_info.hpp"
#include "tutti/engine.hpp"

namespace tutti::cli {
namespace {

using namespace std::chrono_literals;

void sum_on_gpu(const Group& world, std::vector<int>& values) {
  const Buffer memory = world.allocate(values.size(), DataType::int32).sync();
  const auto driver = nccl::system_driver();
  nccl::Context context = nullptr;
  const auto require = [&](const nccl::Status& status) {
    if (!status.ok()) throw std::runtime_error(driver->describe(status));
  };
  driver->load();
  require(driver->retain_context(world.device(), context));
  const nccl::ContextGuard scope(*driver, context);
  const std::span host = std::as_writable_bytes(std::span(values));
  auto* const device = static_cast<std::byte*>(memory.data());
  require(nccl::copy_now(device, host.data(), host.size()));
  world.all_reduce(memory).sync();
  require(nccl::copy_now(host.data(), device, host.size()));
}

}  // namespace

int run_self_test(const std::string& path) {
  Engine engine(own_thread, {.trace_directory = "off"});
  const Group world =
      engine
          .join({.device = path == "gpu" ? local_gpu : no_gpu,
                 .timeout = 60s,
                 .op_timeout = 30s,
                 .transport = path == "shm" ? HostTransport::shm : HostTransport::tcp})
          .sync();
  std::vector<int> values(std::size_t{1} << 20U, world.rank() + 1);
  path == "gpu" ? sum_on_gpu(world, values) : world.all_reduce(values).sync();
  engine.shutdown(30s).sync();
  if (std::ranges::count(values, world.size() * (world.size() + 1) / 2) == std::ssize(values))
    return 0;
  throw std::runtime_error("the sum is wrong");
}

bool loop_uses_io_uring() { return executor::uses_io_uring; }

std::string describe_loop() {
  return core::format("{} {}.{}.{}{}", executor::asio_flavour, executor::asio_version / 100000,
                      executor::asio_version / 100 % 1000, executor::asio_version % 100,
                      executor::uses_io_uring ? " on io_uring" : " on epoll");
}

}  // namespace tutti::cli
