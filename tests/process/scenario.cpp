// One rank of the situations that need real processes: scenario NAME host|gpu [VICTIM]
// RESTRICT names what to take from the victim. With PATIENT set, silence is no freeze for a minute.

#include <tutti/tutti.hpp>

#include <dlfcn.h>
#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <iostream>
#include <map>
#include <thread>

#include "process/survivor.hpp"
#include "support/memory.hpp"
#include "support/restrictions.hpp"
#include "support/variable.hpp"

namespace {

using namespace std::chrono_literals;
using Task = asio::awaitable<void>;
using test::variable;

struct Arguments {
  std::string name;
  bool gpu = false;
  int victim = 0;
} arguments;

tutti::Work static_work;
tutti::Group static_group;
tutti::Plan static_plan;
tutti::Buffer static_memory;

void say(const std::string& line) { std::cout << line + "\n" << std::flush; }

bool is_victim_process() { return std::to_string(arguments.victim) == variable("RANK"); }

/// What a rank has once it has joined and made one all-reduce.
struct Ready {
  tutti::Group world;
  test::Gpu* gpu = nullptr;
  const test::Ints* value = nullptr;

  [[nodiscard]] bool is_victim() const { return world.rank() == arguments.victim; }
  [[nodiscard]] tutti::Work sum() const { return world.all_reduce(*value, {.op = tutti::Op::max}); }
} ready;

Task get_ready(tutti::Engine& engine) {
  ready.world = co_await engine.join({.device = arguments.gpu ? tutti::local_gpu : tutti::no_gpu});
  // Kept for good, so that it is tutti's exit that is tested.
  if (arguments.gpu) ready.gpu = test::make_real_gpu(ready.world.device()).release();
  ready.value = new test::Ints(ready.gpu, 100000, 1);
  co_await ready.sum();
  // Without this, a stuck recv is stuck in its launch and not in a kernel.
  if (!arguments.name.ends_with("-cold")) co_await ready.world.connect();
  // A quicker rank may be failing the group already.
  co_await ready.world.barrier()(asio::as_tuple(asio::deferred));
}

/// Pending on one rank too.
tutti::Work stuck_work() {
  if (ready.world.size() > 1)
    return ready.world.recv(*ready.value, (ready.world.rank() + 1) % ready.world.size());
  if (ready.gpu != nullptr) ready.gpu->hold(nullptr);
  return ready.gpu != nullptr ? ready.sum() : ready.world.recv(*ready.value, 0);
}

/// Whether the process has a CUDA context anywhere, and whether this thread has one.
std::pair<bool, bool> contexts() {
  void* const cuda = ::dlopen("libcuda.so.1", RTLD_NOW);
  unsigned flags = 0;
  int active = 0;
  void* current = nullptr;
  reinterpret_cast<int (*)(unsigned)>(::dlsym(cuda, "cuInit"))(0);
  reinterpret_cast<int (*)(int, unsigned*, int*)>(::dlsym(cuda, "cuDevicePrimaryCtxGetState"))(
      0, &flags, &active);
  reinterpret_cast<int (*)(void**)>(::dlsym(cuda, "cuCtxGetCurrent"))(&current);
  return {active != 0, current != nullptr};
}

Task loop_until_failure() {
  // The survivors have a group without the victim.
  // NOLINTNEXTLINE(clang-analyzer-deadcode.DeadStores): it is read after the handler below
  const tutti::Group rest = co_await ready.world.split(ready.is_victim() ? tutti::no_color : 0, 0);
  const test::Ints fresh(ready.gpu, 100000, 0);
  tutti::Plan plan;
  if (arguments.name == "loop-plan") plan = co_await ready.world.batch().all_reduce(fresh).plan();
  say("running");
  try {
    for (int round = 1;; ++round) {
      fresh.fill(round);
      const tutti::Work sum =
          arguments.name == "loop-plan" ? plan.start() : ready.world.all_reduce(fresh);
      co_await sum.wait();
      if (!fresh.all(round * ready.world.size())) say("WRONG DATA");
    }
  } catch (const tutti::Error& error) {
    say(error.code().message() + " of rank " + std::to_string(error.culprits().front()) + ": " +
        error.what());
  }
  if (!rest) co_return;
  co_await rest.all_reduce(*ready.value);
  say("carried on with " + std::to_string(ready.value->values().front()));
}

Task throw_with_work_pending() {
  const tutti::Work pending = ready.is_victim() ? stuck_work() : ready.sum();
  if (ready.is_victim()) throw std::runtime_error("the loss is NaN");
  co_await pending.wait();
}

Task wait_for_ever() {
  say("waiting");
  if (arguments.name == "blocked") std::this_thread::sleep_for(10min);
  co_await stuck_work();
}

Task stay_busy() {
  if (ready.is_victim()) std::this_thread::sleep_for(1min);
  co_await ready.sum();
  say("still together");
}

Task wait_shielded() {
  say("waiting");
  co_await tutti::shield(stuck_work());
}

/// The victim's sum is pending until the others get SIGUSR1.
Task drain_after_signal() {
  asio::signal_set go(co_await asio::this_coro::executor, SIGUSR1);
  say("waiting");
  if (!ready.is_victim()) co_await go.async_wait();
  ready.sum()([](const tutti::Error& error) { say(error ? error.what() : "drained"); });
  asio::steady_timer for_good(go.get_executor(), 10min);
  co_await for_good.async_wait();
}

Task fork_with_work_pending() {
  tutti::Work pending = ready.world.rank() == 0 ? ready.sum() : tutti::Work();
  const pid_t child = ::fork();
  if (child == 0) {
    const bool inert = pending.done() && ready.world.barrier().done() &&
                       ready.world.error().code() == tutti::Errc::closed;
    ready.world.abort("from the child");
    pending = {};
    if (arguments.name == "fork-return") co_return;
    std::exit(inert ? 0 : 9);  // NOLINT(concurrency-mt-unsafe)
  }
  int status = -1;
  ::waitpid(child, &status, 0);
  say("child status " + std::to_string(status));
  std::array<int, 1> go{};
  tutti::Work told = ready.world.rank() == 0 ? ready.world.send(go, 1) : ready.world.recv(go, 0);
  co_await told.wait();
  if (ready.world.rank() != 0) pending = ready.sum();
  co_await pending.wait();
}

Task fork_and_linger() {
  if (ready.is_victim() && ::fork() == 0) {
    // Until the test has gone, which closes the pipe.
    pollfd output{STDOUT_FILENO, 0, 0};
    ::poll(&output, 1, 60000);
    std::_Exit(0);
  }
  return loop_until_failure();
}

Task exit_with_work_pending() {
  static_group = ready.world;
  static_work = stuck_work();
  co_await ready.world.barrier()(asio::as_tuple(asio::deferred));
  std::exit(7);  // NOLINT(concurrency-mt-unsafe)
}

/// The graph is never destroyed, and the rest only after the exit handlers.
Task leave_with_graphs() {
  const tutti::Stream stream = ready.gpu->make_stream();
  static_memory = co_await ready.world.allocate(1000, tutti::DataType::int32);
  static_plan = co_await ready.world.batch().all_reduce(static_memory).plan();
  ready.gpu->begin_capture(stream);
  const tutti::Capture capture = ready.world.capture(stream);
  ready.world.all_reduce(static_memory, {.on = stream}).detach();
  CUgraphExec_st* const executable = ready.gpu->end_capture(stream);
  co_await static_plan.start();
  co_await capture.replay(executable);
  if (arguments.name == "graph-return") co_return;
  if (ready.is_victim()) static_work = capture.replay(executable, {.on = stream});
  co_await ready.world.barrier()(asio::as_tuple(asio::deferred));
  std::exit(7);  // NOLINT(concurrency-mt-unsafe)
}

Task change_environment() {
  for (const char* name : {"RANK", "WORLD_SIZE", "LOCAL_RANK"})
    ::setenv(name, "17", 1);  // NOLINT(concurrency-mt-unsafe)
  const tutti::Group twin = co_await ready.world.split(0, 0);
  say("rank " + std::to_string(twin.rank()) + " of " + std::to_string(twin.size()) + " local " +
      std::to_string(twin.local_rank()));
}

/// The number is the one given in place of a victim.
Task sum_own_number() {
  ready.value->fill(arguments.victim);
  co_await ready.world.all_reduce(*ready.value);
  say("sum " + std::to_string(ready.value->values().front()));
}

Task report_contexts() {
  say(contexts().first ? "a context exists" : "no context exists");
  std::jthread([] {
    std::ignore = stuck_work();
    say(contexts().second ? "the thread has a context" : "the thread has none");
  }).join();
  co_return;
}

Task use_all_links() {
  const auto size = static_cast<std::size_t>(ready.world.size());
  bool right = true;
  for (std::size_t count = 1; count < 1000000; count *= 9) {
    const test::Ints in(nullptr, count * size, ready.world.rank() + 1);
    const test::Ints out(nullptr, count * size, 0);
    co_await ready.world.all_to_all(in, out);
    co_await ready.world.all_reduce(in);
    const int next = (ready.world.rank() + 1) % 3;
    const test::Ints passed(nullptr, count * size, 0);
    co_await ready.world.batch().send(in, next).recv(passed, (next + 1) % 3).start();
    right = right && passed.all(6);
    right = right && in.all(6) && out.values().back() == 3 && out.values().front() == 1;
  }
  say(test::shared_mappings() + (right ? "all right" : "WRONG DATA"));
}

/// The victim's call needs scratch memory of several times its size.
Task run_out_of_memory() {
  std::vector<std::byte> bytes(std::size_t{32} << 20U);
  const tutti::Buffer values(bytes.data(), bytes.size(), tutti::DataType::float8_e4m3,
                             tutti::Memory::host);
  if (ready.is_victim()) test::restrict_process("address-space");
  co_await ready.world.all_reduce(values, {.op = tutti::Op::premul_sum, .scale = 2});
}

/// A join opens links only to some of the other ranks.
Task run_out_of_descriptors(tutti::Engine& engine) {
  const tutti::Group world = co_await engine.join();
  std::array message{0};
  if (world.rank() == arguments.victim) {
    test::restrict_process("descriptors");
    for (int peer = 0; peer < world.size(); ++peer) co_await world.send(message, peer);
  }
  co_await world.failed();
}

/// One all-reduce of 8 MiB, and no other traffic to speak of. It then keeps its links open.
Task sum_once(tutti::Engine& engine) {
  const tutti::Group world = co_await engine.join();
  std::vector<float> values(std::size_t{2} << 20U, 1);
  co_await world.all_reduce(values);
  const bool right = std::ranges::count(values, world.size()) == std::ssize(values);
  say(right ? "all right" : "WRONG DATA");
  co_await world.failed();
}

Task lose_a_failure() {
  if (ready.is_victim()) ready.world.send(*ready.value, ready.world.size()).detach();
  co_return;
}

Task print_and_crash() {
  std::printf("one\ntwo\nthree\n");
  std::raise(SIGKILL);
  co_return;
}

Task await_signal() {
  sigset_t wanted;
  ::sigemptyset(&wanted);
  ::sigaddset(&wanted, SIGUSR1);
  ::pthread_sigmask(SIG_BLOCK, &wanted, nullptr);
  say("blocked");
  // Until it is pending, only another thread could take it.
  for (sigset_t pending{}; ::sigismember(&pending, SIGUSR1) == 0; ::sigpending(&pending))
    std::this_thread::sleep_for(1ms);
  const timespec at_once{};
  if (::sigtimedwait(&wanted, nullptr, &at_once) == SIGUSR1) say("took it");
  co_return;
}

Task job(tutti::Engine& engine) {
  const std::map<std::string, Task (*)()> bodies{{"loop", loop_until_failure},
                                                 {"loop-plan", loop_until_failure},
                                                 {"graph-return", leave_with_graphs},
                                                 {"graph-exit", leave_with_graphs},
                                                 {"throw", throw_with_work_pending},
                                                 {"wait", wait_for_ever},
                                                 {"busy", stay_busy},
                                                 {"blocked", wait_for_ever},
                                                 {"shielded", wait_shielded},
                                                 {"drain", drain_after_signal},
                                                 {"fork-exit", fork_with_work_pending},
                                                 {"fork-return", fork_with_work_pending},
                                                 {"fork-linger", fork_and_linger},
                                                 {"exit", exit_with_work_pending},
                                                 {"exit-cold", exit_with_work_pending},
                                                 {"environment", change_environment},
                                                 {"sum", sum_own_number},
                                                 {"contexts", report_contexts},
                                                 {"out-of-memory", run_out_of_memory},
                                                 {"unseen", lose_a_failure},
                                                 {"print-and-crash", print_and_crash},
                                                 {"await-signal", await_signal},
                                                 {"traffic", use_all_links}};
  if (test::is_survivor_scenario(arguments.name)) {
    co_return co_await test::survive(engine, arguments.name, arguments.gpu, arguments.victim);
  }
  if (arguments.name == "out-of-descriptors") co_return co_await run_out_of_descriptors(engine);
  if (arguments.name == "sum-once") co_return co_await sum_once(engine);
  if (arguments.name == "throw-early" && is_victim_process())
    throw std::runtime_error("no such file");
  say("joining");
  co_await get_ready(engine);
  co_await bodies.at(arguments.name)();
}

/// The ways to leave `main` with an engine of one's own, and without a shutdown.
int leave_main() {
  auto context = std::make_unique<asio::io_context>();
  tutti::Engine local(context->get_executor());
  if (arguments.name == "main-never-joined") return 7;
  if (arguments.name == "main-static-engine") {
    static tutti::Engine lasting(tutti::own_thread);
    asio::co_spawn(lasting.get_executor(), get_ready(lasting), asio::use_future).get();
  } else {
    asio::co_spawn(*context, get_ready(local), asio::detached);
    context->run();
    context->restart();
  }
  static_group = ready.world;
  static_work = stuck_work();
  asio::co_spawn(*context, static_work.wait(asio::use_awaitable), asio::detached);
  context->run_for(50ms);
  if (arguments.name == "main-stopped") context->stop();
  if (arguments.name == "main-context-first") context.reset();
  if (const pid_t child = arguments.name == "main-forked" ? ::fork() : 0; child != 0) {
    int status = 0;
    ::waitpid(child, &status, 0);
    return WIFEXITED(status) ? WEXITSTATUS(status) : 1;
  }
  return 7;
}

int stay_stuck() {
  asio::io_context context;
  tutti::Engine engine(context.get_executor(), {.exit_when_stuck = 300ms});
  asio::co_spawn(context, get_ready(engine), asio::detached);
  context.run();
  const tutti::Work work = ready.world.barrier({.timeout = 10ms});
  std::this_thread::sleep_for(10min);
  return 0;
}

tutti::RunOptions run_options() {
  const bool patient = arguments.name == "survive-slow" || !variable("PATIENT").empty();
  const bool drains_long = arguments.name == "shielded" || arguments.name == "drain";
  return {.engine = {.liveness_timeout = patient ? 60s : 2s},
          .signal_drain = drains_long ? 10min : 3s};
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv, argv + argc);
  arguments = {words.at(1), words.at(2) == "gpu", words.size() > 3 ? std::stoi(words[3]) : 0};
  if (!variable("RESTRICT").empty() && (arguments.victim < 0 || is_victim_process())) {
    test::restrict_process(variable("RESTRICT"));
  }
  if (arguments.name.starts_with("main-")) return leave_main();
  if (arguments.name == "stuck") return stay_stuck();
  return tutti::run(job, run_options());
} catch (const std::exception& error) {
  say(error.what());
  return 99;
}
