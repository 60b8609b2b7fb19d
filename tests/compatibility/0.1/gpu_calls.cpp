// The calls that need a GPU, on an engine that has none.

#include "check.hpp"

// CUDA's handles, as its headers declare them.
// NOLINTBEGIN(readability-identifier-naming)
using cudaStream_t = struct CUstream_st*;
using cudaEvent_t = struct CUevent_st*;
using cudaGraphExec_t = struct CUgraphExec_st*;
// NOLINTEND(readability-identifier-naming)

namespace user {
namespace {

template <class Value>
bool is_refused(const tutti::BasicWork<Value>& work) {
  return fails_with(Errc::invalid_argument, work);
}

/// `rest` is the arguments that have defaults.
template <class... Rest>
void graphs_and_memory(const tutti::Group& group, tutti::Buffer buffer, const Rest&... rest) {
  const tutti::BasicWork<tutti::Buffer> memory =
      group.allocate(4, tutti::DataType::float32, rest...);
  expect(is_refused(memory));
  const tutti::BasicWork<tutti::Plan> plan = group.batch().all_reduce(buffer).plan(rest...);
  expect(is_refused(plan));
  expect(fails_with(Errc::closed, tutti::Plan().start(rest...)));
  expect(fails_with(Errc::closed, tutti::Capture().replay(cudaGraphExec_t{}, rest...)));
}

template <class... Rest>
void waits_for_the_gpu(tutti::Engine& engine, const Rest&... rest) {
  expect(is_refused(engine.stream_done(cudaStream_t{}, rest...)));
  expect(is_refused(engine.event_done(cudaEvent_t{}, rest...)));
}

}  // namespace

void check_gpu_calls() {
  const World world(1, patient);
  const tutti::Group group = world[0];
  float number = 0;
  const tutti::Buffer buffer = tutti::device_span(&number, 1);
  cudaStream_t stream = tutti::Stream(nullptr).handle();
  const tutti::Work work = group.all_reduce(buffer);
  expect(is_refused(work));
  expect(is_refused(group.all_reduce(buffer, {.after = stream})));
  expect(is_refused(group.all_reduce(buffer, {.on = stream})));
  const tutti::Work ordered = work.ordered_before(stream);
  expect(is_refused(ordered));
  tutti::Capture capture;
  expect(thrown_by([&] { capture = group.capture(stream); }).code() == Errc::invalid_argument);
  graphs_and_memory(group, buffer);
  graphs_and_memory(group, buffer, tutti::Options{.timeout = ample});
  graphs_and_memory(group, buffer, tutti::Options{}, Where::current());
  waits_for_the_gpu(world.engine(0));
  waits_for_the_gpu(world.engine(0), ample);
  waits_for_the_gpu(world.engine(0), ample, Where::current());
  group.barrier().sync();

  // main() has hidden the machine's GPUs.
  expect(tutti::gpu_count() == 0);
  tutti::Engine engine(tutti::own_thread, patient_engine);
  expect(fails_with(Errc::device_error, engine.join({.device = tutti::local_gpu})));
  engine.shutdown(ample).sync();
}

}  // namespace user
