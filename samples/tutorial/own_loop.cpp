#include <tutti/tutti.hpp>

#include <array>
#include <chrono>
#include <exception>
#include <iostream>

namespace {

using namespace std::chrono_literals;

constexpr int requests_per_rank = 25;

// Stands in for your service: it handles a request every 10 ms.
asio::awaitable<void> serve(int& served) {
  asio::steady_timer timer(co_await asio::this_coro::executor);
  for (; served < requests_per_rank; ++served) {
    timer.expires_after(10ms);
    co_await timer.async_wait();
  }
}

asio::awaitable<void> count_requests(tutti::Group world, const int& served) {
  asio::steady_timer timer(co_await asio::this_coro::executor);
  std::array total{0};
  // All ranks get the same total, so all leave the loop after the same call.
  while (total[0] < requests_per_rank * world.size()) {
    timer.expires_after(100ms);
    co_await timer.async_wait();
    total[0] = served;
    co_await world.all_reduce(total, {.timeout = 10s});
    if (world.rank() == 0) std::cout << total[0] << " requests served\n";
  }
}

asio::awaitable<bool> communicate(tutti::Engine& engine, const int& served) {
  bool failed = false;
  try {
    const tutti::Group world = co_await engine.join();
    co_await count_requests(world, served);
  } catch (const tutti::Error& error) {
    std::cerr << error.what() << '\n';
    failed = true;
  }
  const tutti::ShutdownReport report = co_await engine.shutdown(5s);
  co_return report.clean() && !failed;
}

}  // namespace

int main() try {
  asio::io_context context;
  tutti::Engine engine(context.get_executor());
  int served = 0;
  asio::co_spawn(context, serve(served), asio::detached);
  auto succeeded = asio::co_spawn(context, communicate(engine, served), asio::use_future);
  context.run();
  return succeeded.get() ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
