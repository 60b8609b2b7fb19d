// A program written against release 0.1, which uses all of its API.
// With no argument it checks that API. With one, it is a rank in a job of `command-lines`.

#include <csignal>
#include <cstdlib>
#include <exception>
#include <random>
#include <stdexcept>
#include <string>
#include <string_view>

#include "check.hpp"

namespace user {
namespace {

net::awaitable<void> play(tutti::Engine& engine, std::string_view role) {
  const tutti::Group world = co_await engine.join({.op_timeout = ample});
  Ints ranks(1, 1);
  co_await world.all_reduce(ranks);
  std::printf("rank %d of %d, local %d\n", world.rank(), ranks[0], world.local_rank());
  std::fflush(stdout);
  if (role == "report") co_return;

  if (role == "fail" && world.rank() == 1) throw std::runtime_error("it fails on purpose");
  if (role == "interrupt") std::raise(SIGTERM);
  if (role == "stick") {
    const tutti::Work work = world.recv(ranks, 0);
    work.wait(net::detached);
    world.abort("it sticks on purpose");
    std::this_thread::sleep_for(ample);
  }
  co_await world.failed();
}

int be_a_rank(std::string_view role) {
  tutti::RunOptions options{.engine = {.liveness_timeout = ample}, .signal_drain = ample};
  if (role == "stick") options.engine.exit_when_stuck = 10ms;
  return tutti::run([&](tutti::Engine& engine) { return play(engine, role); }, options);
}

int check_the_api() {
  const std::filesystem::path folder = std::filesystem::temp_directory_path() /
                                       ("tutti-0.1-" + std::to_string(std::random_device()()));
  std::filesystem::create_directory(folder);
  // No launcher, no setting and no GPU of the caller's may reach the engines.
  // NOLINTBEGIN(concurrency-mt-unsafe): there is one thread
  ::clearenv();
  ::setenv("TMPDIR", folder.c_str(), 1);
  ::setenv("CUDA_VISIBLE_DEVICES", "", 1);
  // NOLINTEND(concurrency-mt-unsafe)
  check_values();
  check_options();
  check_engines(folder);
  check_operations();
  check_awaiting();
  check_failures();
  check_gpu_calls();
  std::filesystem::remove_all(folder);
  return failures == 0 ? 0 : 1;
}

}  // namespace
}  // namespace user

int main(int argc, char** argv) try {
  return argc > 1 ? user::be_a_rank(argv[1]) : user::check_the_api();
} catch (const std::exception& error) {
  std::fprintf(stderr, "this did not throw in release 0.1: %s\n", error.what());
  return 1;
}
