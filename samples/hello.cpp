// Every rank adds its number to a sum. Try: tutti run -n 4 -- ./hello

#include <tutti/tutti.hpp>

#include <array>
#include <iostream>

namespace {

asio::awaitable<void> job(tutti::Engine& engine) {
  const tutti::Group world = co_await engine.join();
  std::array sum{world.rank() + 1};
  co_await world.all_reduce(sum);
  std::cout << "hello from rank " << world.rank() << " of " << world.size() << ": 1 + ... + "
            << world.size() << " = " << sum[0] << '\n';
}

}  // namespace

int main() { return tutti::run(job); }
