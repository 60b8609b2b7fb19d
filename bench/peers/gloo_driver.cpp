// gloo-driver FOLDER ring|bcube all_reduce in-place|out-of-place BYTES...
// The ranks meet in the empty FOLDER, and take RANK and WORLD_SIZE from the environment.

#include <gloo/allreduce.h>
#include <gloo/barrier.h>
#include <gloo/math.h>
#include <gloo/rendezvous/context.h>
#include <gloo/rendezvous/file_store.h>
#include <gloo/transport/tcp/device.h>

#include <cstdio>
#include <cstdlib>
#include <exception>
#include <stdexcept>

#include "trial.hpp"

namespace {

using Algorithm = gloo::AllreduceOptions::Algorithm;
using Reduction = void (*)(void*, const void*, const void*, std::size_t);

int variable(const char* name) {
  const char* const value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): nothing sets any
  if (value == nullptr) throw std::invalid_argument("start the ranks with `tutti run`");
  return std::stoi(value);
}

}  // namespace

int main(int argc, char** argv) try {
  const std::span words(argv, static_cast<std::size_t>(argc));
  const bench::Request request(words.subspan(words.size() > 2 ? 3 : words.size()));
  if (request.kind != bench::Kind::all_reduce || request.barriers) {
    throw std::invalid_argument("give all_reduce, without --barriers");
  }
  const auto context =
      std::make_shared<gloo::rendezvous::Context>(variable("RANK"), variable("WORLD_SIZE"));
  gloo::rendezvous::FileStore store(words[1]);
  const char* const address = std::getenv("TUTTI_INTERFACE");  // NOLINT(concurrency-mt-unsafe)
  auto device = gloo::transport::tcp::CreateDevice(address != nullptr ? address : "127.0.0.1");
  context->connectFullMesh(store, device);

  gloo::BarrierOptions barrier(context);
  for (const std::size_t bytes : request.sizes) {
    bench::Trial trial(request, bytes, context->rank, context->size);
    gloo::AllreduceOptions sum(context);
    if (!request.in_place) sum.setInput(trial.in(), trial.operation.block);
    sum.setOutput(trial.out(), trial.operation.block);
    sum.setReduceFunction(static_cast<Reduction>(gloo::sum<float>));
    sum.setAlgorithm(std::string(words[2]) == "ring" ? Algorithm::RING : Algorithm::BCUBE);
    gloo::AllreduceOptions most(context);
    most.setOutput(trial.outcome.data(), trial.outcome.size());
    most.setReduceFunction(static_cast<Reduction>(gloo::max<double>));
    while (trial.prepare()) {
      gloo::barrier(barrier);
      for (trial.start(); trial.again();) gloo::allreduce(sum);
      gloo::allreduce(most);
    }
    trial.report();
  }
  gloo::barrier(barrier);
} catch (const std::exception& error) {
  std::fprintf(stderr, "gloo-driver: %s\n", error.what());
  return 1;
}
