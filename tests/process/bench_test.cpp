#include <iterator>
#include <nlohmann/json.hpp>

#include "../../bench/pattern.hpp"
#include "support/checks.hpp"
#include "support/command.hpp"
#include "support/folder.hpp"

namespace test {
namespace {

using Words = std::vector<std::string>;

Words words_of(const std::string& line) {
  std::istringstream stream(line);
  return {std::istream_iterator<std::string>(stream), {}};
}

/// The output of `tutti-bench`, which must exit with `code`.
std::string run_bench(const std::string& flags, int code = 0,
                      const tutti::cli::Variables& variables = {}) {
  CAPTURE(flags);
  Command run(words_of(program("tutti-bench") + " " + flags), variables);
  CHECK_MESSAGE(run.finish() == code, run.output());
  return run.output();
}

std::vector<Words> rows_of(const std::string& output) {
  std::vector<Words> rows;
  std::istringstream lines(output);
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with(" ")) rows.push_back(words_of(line));
  }
  return rows;
}

void check_every_operation(const std::string& common) {
  for (const auto& [name, kind] : bench::kinds()) {
    if (name.starts_with("alltoall") || kind == bench::Kind::barrier) continue;
    const std::string output = run_bench(name + common + " -b 48 -e 1M -f 128 -r all");
    CHECK_HAS(output, " 786432 ");
    CHECK_HAS(output, "Out of bounds values : 0 OK");
  }
}

}  // namespace

TEST_SUITE("programs") {
  TEST_CASE("tutti-bench checks every operation, type and reduction that it times") {
    check_every_operation(" --backend host --ranks 3 -n 2 -m 2 -u 1");
    CHECK(
        rows_of(run_bench("all_reduce --backend host --ranks 3 -e 9K -d all -o all -n 1")).size() ==
        72);
    CHECK(rows_of(run_bench("barrier --ranks 2 -b 8 -e 1M -z 1")).size() == 1);
  }

  TEST_CASE("its sizes may start at 0, and stop at the last one that fits") {
    for (const auto& [flags, sizes] :
         std::map<std::string, Words>{{"-b 0 -e 80 -f 9", {"0", "1", "9"}},
                                      {"-b 0 -e 0 -f 2", {"0"}},
                                      {"-b 4 -e 16 -f 2", {"4", "8", "16"}},
                                      {"-b 0 -e 11 -i 4", {"0", "4", "8"}}}) {
      Words found;
      for (const Words& row : rows_of(run_bench("--backend host -d int8 " + flags)))
        found.push_back(row.front());
      CHECK(found == sizes);
    }
  }

  TEST_CASE("its check counts values that are stale, misplaced or a little off") {
    const auto alone = bench::Operation::of_floats(bench::Kind::all_reduce, 40000, 0, 1);
    std::vector<float> values(alone.in_count());
    const auto wrong = [&](const bench::Operation& operation, unsigned seed) {
      return bench::count_wrong(operation, seed, std::as_bytes(std::span(values)));
    };
    bench::fill_input(alone, 1, std::as_writable_bytes(std::span(values)));
    CHECK(wrong(alone, 1) == 0);
    CHECK(wrong(alone, 2) > 9900);
    CHECK(wrong(bench::Operation::of_floats(bench::Kind::all_reduce, 40000, 0, 2), 1) > 9900);
    values.back() = std::nextafter(values.back(), 0.0F);
    CHECK(wrong(alone, 1) == 1);
    std::ranges::rotate(values, values.begin() + 1);
    CHECK(wrong(alone, 1) > 9900);
  }

  TEST_CASE("it has the columns and the bandwidths of nccl-tests, and the same in JSON") {
    const Folder folder;
    const std::string file = folder.path() + "/results.json";
    const std::string output = run_bench(
        "All-Gather_perf --backend host --ranks 4 -b 1.5kb -e 2KiB -i 500 -z 2 -I 1 -K 2 -a 3 -g 1 "
        "--progress 0 -J " +
        file);
    CHECK_HAS(
        output,
        "size         count      type   redop    root     time   algbw   busbw  #wrong    i_min");
    CHECK_HAS(output, "progress: 2 of 2 rows");
    const std::vector<Words> rows = rows_of(output);
    REQUIRE((rows.size() == 2 && rows[1].size() == 21));
    CHECK(Words(rows[1].begin(), rows[1].begin() + 5) ==
          Words{"1984", "124", "float", "none", "-1"});
    const auto json = nlohmann::json::parse(read_file(file));
    CHECK((json["format"] == "tutti-bench" && json["version"] == 1 && json["outcome"] == "ok"));
    const auto& last = json["results"][1]["in_place"];
    const double time = last["time"];
    CHECK(std::stod(rows[1][13]) == doctest::Approx(time).epsilon(0.01));
    CHECK(last["alg_bw"].get<double>() * time == doctest::Approx(1.984));
    CHECK(last["bus_bw"].get<double>() * time == doctest::Approx(1.984 * 3 / 4));
    const auto& spread = last["iterations"];
    CHECK((spread["min"] <= spread["p50"] && spread["p50"] <= spread["p99"] &&
           spread["p99"] <= spread["max"]));
    CHECK(rows_of(run_bench("sendrecv --backend host -e 8 -c 0 -I 1 -C 1 -S 1 -N 3")).at(2).at(8) ==
          "N/A");
  }

  TEST_CASE("-t and -g put several ranks in each process") {
    CHECK_HAS(run_bench("all_gather --backend host -e 1K -t 3"), "ranks: 3,");
    const std::string output = run_bench("all_to_all --backend host -e 1K --ranks 2 -g 2");
    CHECK_HAS(output, "ranks: 4,");
    CHECK_HAS(output, "Out of bounds values : 0 OK");
  }

  TEST_CASE("a size that does not fit in memory is lowered") {
    const std::string output =
        run_bench("broadcast --backend host -b 8 -e 1024G -i 1000G -n 1 -w 0");
    CHECK_HAS(output, "--maxbytes is lowered from 1099511627776 to ");
    CHECK_HAS(output, "Out of bounds values : 0 OK");
  }

  TEST_CASE("it refuses by name what it cannot do") {
    for (const auto& [flags, words] : std::map<std::string, std::string>{
             {"-g 65", "--ngpus: 65 is not supported"},
             {"-R 3", "--local_register: 3 is not supported"},
             {"-x 1", "--cta_policy"},
             {"--frobnicate", "--frobnicate"},
             {"hypercube", "'hypercube' is not supported"},
             {"-b 12x", "--minbytes: '12x' is not a size"},
             {"-b 2M -e 1M", "is above --maxbytes"},
             {"-n -1", "--iters"},
             {"reduce -r 0.5", "--root: 0.5 is not supported"},
             {"-T nan", "--timeout"},
             {"-G 1", "--cudagraph: it needs a GPU"},
             {"-d complex", "--datatype"},
             {"faults -e 8", "--maxbytes: `faults` does not take it"},
             {"plans", "needs a GPU"}}) {
      CHECK_HAS(run_bench(flags + " --backend host", 2), words);
    }
    CHECK_HAS(run_bench("--backend host", 2, {{"NCCL_TESTS_SPLIT", "MOD 2"}}), "NCCL_TESTS_SPLIT");
    for (const std::string subject : {"barrier", "join"})
      CHECK_HAS(run_bench(subject + " --backend nccl", 2), subject + ": it runs on the host");
    CHECK_HAS(run_bench("store", 1, {{"RANK", "0"}, {"WORLD_SIZE", "2"}}),
              "`store` starts its own ranks");
    CHECK_HAS(run_bench("broadcast --backend host -r 1", 1),
              "--root is 1; give a rank from 0 to 0");
    CHECK_HAS(run_bench("--backend host -J /nowhere/x.json", 1), "cannot write /nowhere/x.json");
    CHECK_HAS(run_bench("--backend host -e 8", 1, {{"NCCL_TESTS_MIN_BW", "1000"}}), "FAILED");
  }

  TEST_CASE("real processes join through the tree that passes the peer table on") {
    CHECK_HAS(run_bench("join --ranks 40"), "until all have joined");
  }

  TEST_CASE("the subjects that cut work off on purpose end well") {
    CHECK_HAS(run_bench("deadlines --backend host"), "from a shutdown's timeout to its return");
  }

  TEST_CASE("cycles of join, work and shutdown or abort leave no thread or descriptor") {
    CHECK_HAS(run_bench("cycles --backend host --ranks 2 -n 40"), "descriptors at the end");
  }
}

TEST_SUITE("gpu-bench") {
  TEST_CASE("tutti-bench checks every operation on the GPU") {
    check_every_operation(" --backend nccl --ranks 3 -n 1 -w 0");
  }

  TEST_CASE("and every type and reduction, graphs, registered memory and the baseline") {
    for (const std::string flags :
         {"all_reduce -d all -o all -e 9K", "reduce_scatter -d bfloat16 -o all --wide -e 1M",
          "all_reduce -G 2 -R 1 -m 2 --raw -e 1M", "all_gather -G 2 -R 2 -e 1M",
          "alltoallv --raw --mode after -y 1 -e 1M"}) {
      CHECK_HAS(run_bench(flags + " --backend nccl --ranks 3 -n 2 -w 0"),
                "Out of bounds values : 0 OK");
    }
  }
}

}  // namespace test
