#include <tutti/tutti.hpp>

#include <iostream>
#include <vector>

namespace {

asio::awaitable<void> job(tutti::Engine& engine) {
  const tutti::Group world = co_await engine.join();
  std::vector<int> values(1024, world.rank() + 1);
  co_await world.all_reduce(values);  // a sum, in place
  std::cout << "rank " << world.rank() << " of " << world.size() << " has " << values[0] << '\n';
}

}  // namespace

int main() { return tutti::run(job); }
