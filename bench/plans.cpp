// A plan of many small exchanges around the ring, beside the other ways to issue them. The ways
// take turns, and each is awaited or spun on before the next.

#include "bench_context.hpp"
#include "catalog.hpp"
#include "core/util/text.hpp"
#include "workload.hpp"

namespace bench {
namespace {

asio::awaitable<void> compare_plans(BenchContext& stage) {
  const Settings& settings = stage.settings;
  const tutti::Group& world = stage.world;
  co_await stage.connect_raw();
  RawNccl& raw = *stage.raw;
  const Operation operation =
      Operation::of_floats(Kind::sendrecv, settings.min_bytes, world.rank(), world.size());
  Workload subject(world, operation, stage.options, {.copies = settings.aggregated});
  const std::vector<RawNccl::Call> calls = subject.bind(raw);

  const auto one_by_one = [&] {
    for (const RawNccl::Call& call : calls) call();
  };
  const auto grouped = [&] { raw.enqueue(calls); };
  // Once a communicator has been captured, its plain launches cost more. So graphs get another.
  const std::unique_ptr<RawNccl> plain = std::move(stage.raw);
  co_await stage.connect_raw();
  RawNccl& captured = *stage.raw;
  const std::vector<RawNccl::Call> graph_calls = subject.bind(captured);
  const auto graph_of_group = make_graph(stage.stream, [&] { captured.enqueue(graph_calls); });
  const auto graph_of_calls = make_graph(stage.stream, [&] {
    for (const RawNccl::Call& call : graph_calls) call();
  });
  const tutti::Plan plan = co_await subject.batch().plan();

  struct Way {
    const char* name;
    std::function<void()> enqueue;
    Samples times{};
  };
  std::array<Way, 4> ways{
      {{"raw NCCL, one by one", one_by_one},
       {"raw NCCL, as one group", grouped},
       {"a hand-made graph of single calls", [&] { captured.launch(graph_of_calls.get()); }},
       {"a hand-made graph of one group", [&] { captured.launch(graph_of_group.get()); }}}};
  Samples planned;
  std::array<std::uint64_t, 1> wrong{};
  // The first round is checked, and the others are timed.
  for (std::size_t round = 0; round <= settings.iterations; ++round) {
    const auto begin = [&] {
      if (round == 0) subject.reset();
      return Clock::now();
    };
    const auto end = [&](Clock::time_point began, Samples& times) {
      if (round != 0) return times.add(Clock::now() - began);
      wrong[0] += subject.count_wrong();
    };
    for (Way& way : ways) {
      const auto began = begin();
      way.enqueue();
      raw.finish();
      end(began, way.times);
    }
    const auto began = begin();
    co_await plan.start(stage.options);
    end(began, planned);
  }
  co_await world.all_reduce(wrong);

  Report& report = stage.report;
  report.comment(tutti::core::format("{} sends and receives of {} bytes; medians on rank 0",
                                     settings.aggregated, operation.bytes()));
  report.add({"a plan", planned.median(), "us"});
  for (Way& way : ways) report.add({way.name, way.times.median(), "us"});
  report.add({"one by one, over the plan", ways[0].times.median() / planned.median(), "x"});
  report.add({"the plan, over the better graph",
              planned.median() / std::min(ways[2].times.median(), ways[3].times.median()), "x"});
  report.conclude(wrong[0] == 0 ? "" : "some results were wrong");
}

}  // namespace

int run_plans(const Settings& settings) { return run_on_stage(settings, compare_plans); }

}  // namespace bench
