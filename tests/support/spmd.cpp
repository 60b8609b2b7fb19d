#include "support/spmd.hpp"

#include <map>

#include "core/util/text.hpp"
#include "frontend/access.hpp"
#include "support/port.hpp"
#include "support/sanitized.hpp"
#include "support/variable.hpp"

namespace test {
namespace {

using tutti::Launch;
using Body = Task (*)(Rank&);

struct Setup {
  std::string backend;
  tutti::JoinOptions join;
  std::shared_ptr<FakeDriver> fake;
};

bool is_host(const std::string& backend) { return backend.starts_with("host"); }

/// In "host-mixed", the last rank stands for another machine.
std::optional<tutti::HostTransport> transport_of(const std::string& backend, int rank, int size) {
  if (backend == "host-tcp" || (backend == "host-mixed" && rank == size - 1))
    return tutti::HostTransport::tcp;
  return {};
}

const std::map<std::string, Launch>& gpu_backends() {
  static const std::map<std::string, Launch> names{{"nccl", Launch::automatic},
                                                   {"nccl-queued", Launch::queued},
                                                   {"nccl-nonblocking", Launch::nonblocking}};
  return names;
}

Task run_body(tutti::Engine& engine, tutti::Group side, Log& log, const Setup& setup, Body body) {
  const tutti::Group world = co_await engine.join(setup.join);
  std::unique_ptr<Gpu> gpu;
  if (world.device() != tutti::no_gpu)
    gpu = setup.fake ? setup.fake->make_gpu() : make_real_gpu(world.device());
  Rank rank{engine, world, side, world.rank(), world.size(), gpu.get(), log, setup.join};
  co_await rank
      .meet();  // Or a body that fails the group could do so before a slower rank's starts.
  try {
    co_await body(rank);
  } catch (const std::exception& error) {
    FAIL_CHECK(std::string(error.what()));
    engine.abort("the test failed");
  }
  co_await rank.meet();
  tutti::ShutdownReport report = co_await engine.shutdown(generous);
  // A rank that a test has shut down early cannot tell when the others have.
  for (const auto limit = Clock::now() + generous;
       contains(report.obstacle(), "in the background") && Clock::now() < limit;) {
    report = co_await engine.shutdown(generous);
  }
  CHECK_MESSAGE(report.reclaimed(), report.obstacle());
  if (!setup.fake) co_return;
  // Memory from `allocate` is freed after its last owner is dropped, which may follow the shutdown.
  const std::function<bool()> all_freed = [&] { return setup.fake->resources() == 0; };
  if (setup.fake->calls("allocate_shareable") != 0) co_await comes_true(all_freed);
  CHECK(setup.fake->resources() == 0);
}

void run_rank(const Setup& setup, Body body) {
  INFO("backend ", setup.backend, ", rank ", setup.join.rank.value_or(-1), " of ",
       setup.join.size.value_or(-1));
  try {
    tutti::Engine side_engine(tutti::own_thread);
    tutti::JoinOptions on_host = setup.join;
    on_host.device = tutti::no_gpu;
    const tutti::Group side = side_engine.join(on_host).sync();

    asio::io_context context;
    Log log;
    const bool host = is_host(setup.backend);
    tutti::Engine engine = tutti::detail::Access::make_engine(
        context.get_executor(),
        {.log = log, .launch = host ? Launch::automatic : gpu_backends().at(setup.backend)},
        setup.fake ? setup.fake : tutti::nccl::system_driver());
    auto done = asio::co_spawn(context, run_body(engine, side, log, setup, body), asio::use_future);
    context.run();
    done.get();
    side_engine.shutdown(generous).sync();
  } catch (const std::exception& error) {
    FAIL_CHECK(std::string(error.what()));
  }
  if (setup.fake) CHECK(setup.fake->current_context() == nullptr);
}

tutti::JoinOptions join_options(const std::string& backend, int rank, int size) {
  return {.rank = rank,
          .size = size,
          .timeout = 3 * generous,
          .op_timeout = 3 * generous,
          .cancel_grace = 300ms,
          .transport = transport_of(backend, rank, size)};
}

void run_threads(const std::string& backend, int size, Body body) {
  const Port port;
  const std::string address = port.address();
  const Fakes fakes(size);
  std::vector<std::jthread> threads;
  for (int rank = 0; rank < size; ++rank) {
    Setup setup{backend, join_options(backend, rank, size),
                is_host(backend) ? nullptr : fakes[rank]};
    setup.join.address = address;
    if (setup.fake) setup.join.device = Fakes::device(rank);
    threads.emplace_back(run_rank, setup, body);
  }
}

}  // namespace

void spmd(On on, std::initializer_list<int> sizes, Body body) {
  const auto wanted = [on](const std::string& backend) {
    return on != (is_host(backend) ? On::gpu : On::host);
  };
  if (const std::string backend = variable("TUTTI_TEST_BACKEND"); !backend.empty()) {
    Setup setup{
        backend,
        join_options(backend, std::stoi(variable("RANK")), std::stoi(variable("WORLD_SIZE"))),
        nullptr};
    if (!is_host(backend)) setup.join.device = tutti::local_gpu;
    if (wanted(backend) && std::ranges::count(sizes, setup.join.size) != 0) {
      run_rank(setup, body);
    } else if (setup.join.rank == 0) {
      MESSAGE("skipped: not for this backend and number of ranks");
    }
    return;
  }
  for (const int size : sizes) {
    if (wanted("host")) {
      run_threads("host", size, body);
      if (size > 1) run_threads(size == 2 || size == 4 ? "host-tcp" : "host-mixed", size, body);
    }
    // Under sanitizers, the launch modes other than the default take turns.
    static std::size_t turn = 0;
    ++turn;
    for (std::size_t place = 0; const auto& [backend, launch] : gpu_backends()) {
      const bool its_turn =
          !sanitized || place == 0 || place == 1 + (turn % (gpu_backends().size() - 1));
      ++place;
      if (its_turn && wanted(backend)) run_threads(backend, size, body);
    }
  }
}

asio::awaitable<tutti::Error> outcome(tutti::Work work) {
  const auto result = co_await std::move(work)(asio::as_tuple(asio::deferred));
  co_return std::get<0>(result);
}

asio::awaitable<tutti::Error> outcome_of(const tutti::Work& work) {
  const auto result = co_await work.wait(asio::as_tuple(asio::deferred));
  co_return std::get<0>(result);
}

asio::awaitable<bool> comes_true(const std::function<bool()>& condition) {
  const auto end = Clock::now() + generous;
  while (!condition() && Clock::now() < end) co_await pause(1ms);
  co_return condition();
}

Task until_released(const tutti::Work& work) {
  const std::function<bool()> released = [&] { return work.released(); };
  const bool came = co_await comes_true(released);
  CHECK_MESSAGE(came, "the work has not released its buffers");
}

Task pause(Clock::duration length) {
  asio::steady_timer timer(co_await asio::this_coro::executor, length);
  co_await timer.async_wait();
}

}  // namespace test
