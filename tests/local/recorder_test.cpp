// The flight recorder, the metrics, and the verdicts that need many engines.

#include "support/clocks.hpp"
#include "support/cluster.hpp"
#include "support/folder.hpp"
#include "trace/json.hpp"
#include "trace/record_ring.hpp"

namespace test {
namespace {

tutti::trace::Snapshot load_dump(const std::string& path) {
  return std::get<tutti::trace::Snapshot>(tutti::trace::read_dump(read_file(path)));
}

}  // namespace

TEST_SUITE("local") {
  TEST_CASE("a dump on request has the latest works, with all that is known of each") {
    const Folder folder;
    Cluster cluster(1, false);
    CHECK_ERROR(result(cluster[0].engine.dump(folder.path())), Errc::closed, "in no job");
    cluster.join();
    const tutti::Group& world = cluster[0].world;
    std::array<float, 3> values{};
    for (int i = 0; i < 3000; ++i)
      world.all_reduce(values, {.label = i % 2 == 0 ? "even" : ""}).sync();
    CHECK_ERROR(result(world.broadcast(values, 7, {}, {"train.py", 42})), Errc::invalid_argument,
                "root 7");
    const auto line = std::source_location::current().line() + 1;
    const tutti::Work pending = world.recv(values, 0, {.tag = 5, .label = "inbox"});
    CHECK_OK(result(cluster[0].engine.dump(folder.path())));

    const auto dump = load_dump(folder.find("rank-0-"));
    REQUIRE(dump.entries.size() == tutti::trace::RecordRing::capacity + 1);
    const auto entry = dump.entries.rbegin();
    CHECK((entry[0].title() == "recv #1 from rank 0 [inbox]" && entry[0].state == "pending"));
    CHECK((entry[0].tag == 5 && entry[0].out_bytes == 12 && entry[0].line == line));
    CHECK_HAS(entry[0].file, "recorder_test.cpp");
    CHECK((entry[1].state == "refused" && entry[1].error == "invalid_argument"));
    CHECK((entry[1].file == "train.py" && entry[1].line == 42));
    CHECK((entry[2].signature == "all_reduce #3000 (3 float32, sum)" && entry[2].label.empty()));
    CHECK((entry[3].label == "even" && entry[3].state == "succeeded"));
    CHECK((entry[3].start_ns < entry[3].end_ns && entry[3].end_ns <= entry[2].start_ns));
    CHECK_ERROR(result(cluster[0].engine.dump(folder.find("rank-0-") + "/below")), Errc::io_error,
                "cannot write");
  }

  TEST_CASE("a failure dumps on every rank, in a group of its own too") {
    const Folder folder;
    Cluster cluster(2, true, {.trace_directory = folder.path()});
    cluster.join();
    const auto other = cluster[1].world.split(1, 0);
    const tutti::Group alone = cluster[0].world.split(0, 0, {.name = "alone"}).sync();
    other.sync();
    CHECK(folder.find("rank-").empty());
    alone.abort("on purpose");
    for (const char* name : {"rank-0-", "rank-1-"}) {
      REQUIRE(eventually([&] { return !folder.find(name).empty(); }));
      CHECK_HAS(load_dump(folder.find(name)).reason, "aborted: on purpose");
    }
  }

  TEST_CASE("metrics count the user's works, and read as Prometheus text") {
    Cluster cluster(2, true);
    cluster.join();
    for (int i = 0; i < 3; ++i) cluster.warm_up();
    const tutti::Work stuck = cluster[0].world.barrier();
    CHECK(cluster[0].engine.metrics().pending == 1);
    cluster[0].world.abort("enough");
    const tutti::Metrics metrics = cluster[0].engine.metrics();
    REQUIRE(metrics.operations.size() == 2);
    const tutti::OperationMetrics& sums = metrics.operations.front();
    CHECK((sums.operation == "all_reduce" && sums.memory == tutti::Memory::device));
    CHECK((sums.succeeded == 3 && sums.bytes == 12 && sums.time > 0s));
    const std::string text = metrics.prometheus();
    for (const char* line :
         {R"(tutti_works_total{operation="barrier",memory="host",outcome="failed"} 1)",
          R"(_bucket{operation="all_reduce",memory="device",le="1e-06"} 0)",
          R"(_bucket{operation="all_reduce",memory="device",le="+Inf"} 3)",
          "# TYPE tutti_work_duration_seconds histogram\n", "\ntutti_group_failures_total 1\n"}) {
      CHECK_HAS(text, line);
    }
  }

  TEST_CASE("a work that has used half its time is warned of once, with the culprit") {
    Cluster cluster(2, false);
    cluster.join();
    const tutti::Work work = cluster[0].world.barrier({.timeout = 6s});
    REQUIRE(eventually([&] { return !cluster[0].log->text().empty(); }));
    CHECK_HAS(cluster[0].log->text(), "of its 6 s: rank 1 ");
    std::this_thread::sleep_for(1200ms);
    CHECK(std::ranges::count(cluster[0].log->text(), '\n') == 1);
  }
}

TEST_SUITE("large") {
  TEST_CASE("in a group too large to ask, the rank that is behind speaks up") {
    constexpr int late = 57;
    Cluster cluster(70, false);
    cluster.join();
    const SlowClock slow(30);
    std::vector<tutti::Work> works;
    for (int rank = cluster.size() - 1; rank >= 0; --rank) {
      if (rank != late)
        works.push_back(cluster[rank].world.barrier({.timeout = rank == 0 ? 50ms : 1min}));
    }
    const tutti::Error error = result(works.back());
    CHECK_ERROR(error, Errc::timed_out, "rank 57 never issued it");
    CHECK(culprits(error) == std::vector{late});
  }
}

}  // namespace test
