#include <tutti/testing.hpp>
#include <tutti/tutti.hpp>

#include <stdexcept>
#include <vector>

namespace {

tutti::net::awaitable<void> sum_over_two(tutti::Group world) {
  std::vector<float> x(1024, 1.0F);
  co_await world.all_reduce(x, {});
  if (x.back() != 2) throw std::runtime_error("the sum over two ranks is wrong");
}

tutti::net::awaitable<void> job(tutti::Engine& engine) {
  tutti::testing::World(2, {.liveness_timeout = std::chrono::minutes(1)}).run(sum_over_two);
  const tutti::Group world = co_await engine.join();
  co_await sum_over_two(world);
}

}  // namespace

int main() { return tutti::run(job); }
