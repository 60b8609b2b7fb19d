#include <tutti/tutti.hpp>

#include <stdexcept>
#include <vector>

using namespace std::chrono_literals;

namespace {

// The README's example. It runs if this program is given an argument.
float* gradients = nullptr;
std::size_t count = 0;
CUstream_st* stream = nullptr;

asio::awaitable<void> job(tutti::Engine& engine) {
  tutti::Group world = co_await engine.join({.device = tutti::local_gpu});
  std::vector<float> x(1024, 1.0F);
  co_await world.all_reduce(x);

  tutti::Work work = world.all_reduce(tutti::device_span(gradients, count),
                                      {.op = tutti::Op::avg, .after = stream, .timeout = 5s});
  try {
    co_await work.wait();
  } catch (const tutti::Error& error) {
    if (error.code() != tutti::Errc::peer_died) throw;
  }
}

asio::awaitable<void> host_job(tutti::Engine& engine) {
  const tutti::Group world = co_await engine.join();
  std::vector<float> x(1024, 1.0F);
  co_await world.all_reduce(x, {});
  if (x.back() != 2) throw std::runtime_error("the sum over two ranks is wrong");
}

}  // namespace

int main(int argc, char** /*argv*/) { return tutti::run(argc > 1 ? job : host_job); }
