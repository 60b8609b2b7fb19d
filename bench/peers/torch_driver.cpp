// torch-driver ITERATIONS PASSES BYTES...
// ProcessGroupNCCL's send and receive to itself, from C++. For each size it prints "result BYTES
// AWAITED PIPELINED": the microseconds of an operation in the median pass.
// compare_gpu.py builds it, against whichever PyTorch is installed.

#include <ATen/ATen.h>
#include <ATen/cuda/CUDAEvent.h>
#include <c10/cuda/CUDAGuard.h>

#include <cstdio>
#include <functional>
#include <span>
#include <stdexcept>
#include <torch/csrc/distributed/c10d/HashStore.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>

#include "../samples.hpp"

namespace {

struct Clocking {
  double median(const std::function<void()>& enqueue, bool awaits_each) {
    bench::Samples times;
    for (int pass = 0; pass < passes; ++pass) {
      const auto began = bench::Clock::now();
      for (int i = 1; i <= iterations; ++i) {
        enqueue();
        if (!awaits_each && i != iterations) continue;
        event.record();
        while (!event.query()) {
        }
      }
      times.add((bench::Clock::now() - began) / iterations);
    }
    return times.median();
  }

  int iterations;
  int passes;
  at::cuda::CUDAEvent event{};
};

}  // namespace

int main(int argc, char** argv) try {
  const std::span words(argv, static_cast<std::size_t>(argc));
  if (words.size() < 4) throw std::invalid_argument("give ITERATIONS PASSES BYTES...");
  const c10::cuda::CUDAStreamGuard own_stream(c10::cuda::getStreamFromPool());
  const auto group =
      c10::make_intrusive<c10d::ProcessGroupNCCL>(c10::make_intrusive<c10d::HashStore>(), 0, 1);
  Clocking clocking{std::stoi(words[1]), std::stoi(words[2])};

  for (const char* bytes : words.subspan(3)) {
    std::vector in{at::rand({std::stol(bytes) / 4}, at::kCUDA)};
    std::vector out{at::zeros_like(in[0])};
    const std::function<void()> exchange = [&] {
      group->startCoalescing();
      group->send(in, 0, 0);
      group->recv(out, 0, 0);
      group->endCoalescing()->wait();
    };
    const double awaited = clocking.median(exchange, true);
    const double pipelined = clocking.median(exchange, false);
    if (!out[0].equal(in[0])) throw std::runtime_error("some results were wrong");
    std::printf("result %s %.3f %.3f\n", bytes, awaited, pipelined);
  }
  group->shutdown();
} catch (const std::exception& error) {
  std::fprintf(stderr, "torch-driver: %s\n", error.what());
  return 1;
}
