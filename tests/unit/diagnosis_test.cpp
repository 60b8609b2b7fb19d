// Verdicts from made-up evidence, and the dump's format.

#include "trace/diagnosis/diagnosis.hpp"

#include <numeric>

#include "support/checks.hpp"
#include "support/folder.hpp"
#include "trace/diagnosis/status_table.hpp"
#include "trace/json.hpp"

namespace test {
namespace {

namespace trace = tutti::trace;

/// Ranks that have all finished 99 collectives in each of their groups.
struct Scene {
  void group(const std::string& name, const std::vector<int>& members) {
    for (const int rank : members) {
      trace::Snapshot& own = job_snapshot.snapshots[rank];
      own.rank = rank;
      own.process = tutti::core::format("Rank {}", rank);
      own.now_ns = 3'000'000'000;
      trace::GroupRecord& record = own.groups.emplace_back();
      record.id = id(name);
      record.name = name;
      record.members = tutti::core::RankSet(members);
      record.host_issued = record.host_completed = record.device_issued = record.device_completed =
          99;
      add(rank, name, 99, "host").state = trace::state::succeeded;
    }
  }

  trace::Entry& issue(int rank, const std::string& name, const char* memory = "host") {
    auto& record =
        *std::ranges::find(job_snapshot.snapshots[rank].groups, id(name), &trace::GroupRecord::id);
    return add(rank, name, ++(memory[0] == 'h' ? record.host_issued : record.device_issued),
               memory);
  }

  [[nodiscard]] trace::Diagnosis diagnosis(int rank) const {
    const trace::Snapshot& own = job_snapshot.snapshots.at(rank);
    return diagnose(job_snapshot, own, *own.wait());
  }

  trace::JobSnapshot job_snapshot;

 private:
  static trace::Id id(const std::string& name) { return {std::hash<std::string>()(name)}; }

  trace::Entry& add(int rank, const std::string& name, std::uint64_t number, const char* memory) {
    trace::Entry& entry = job_snapshot.snapshots[rank].entries.emplace_back();
    entry.group = id(name);
    entry.operation = entry.signature = "all_reduce";
    entry.memory = memory;
    entry.number = number;
    entry.file = "step.cpp";
    entry.line = 7;
    entry.state = trace::state::pending;
    entry.awaited = true;
    return entry;
  }
};

std::string stored_dump() { return read_file(TUTTI_TEST_FILES "/dump-version-1.json"); }

std::string problem_with(const std::string& dump) {
  const auto read = trace::read_dump(dump);
  return std::holds_alternative<std::string>(read) ? std::get<std::string>(read) : "none";
}

}  // namespace

TEST_SUITE("unit") {
  TEST_CASE("a message in a replay or a batch counts as the match of another") {
    for (const auto& [signature, calls, blamed] :
         {std::tuple{"recv", 1U, false}, {"send", 2U, false}, {"send", 1U, true}}) {
      Scene scene;
      scene.group("pair", {0, 1});
      for (const int rank : {0, 1}) {
        trace::Entry& entry = scene.issue(rank, "pair", "device");
        entry.operation = "replay";
        entry.collective = false;
        entry.peer = 1 - rank;
        entry.signature = rank == 0 ? "send" : signature;
        entry.calls = rank == 0 ? 1 : calls;
      }
      CHECK(contains(scene.diagnosis(0).cause.text, "rank 1 never matched it") == blamed);
    }
  }

  TEST_CASE_FIXTURE(Scene, "a verdict tells the dead, the frozen, the stuck and the late apart") {
    group("world", {0, 1, 2, 3, 4, 5});
    for (const int rank : {0, 5}) issue(rank, "world");
    job_snapshot.snapshots[2].loop_blocked = true;
    job_snapshot.snapshots.erase(3);
    job_snapshot.snapshots.erase(4);
    CHECK(diagnosis(0).unknown == std::set{3, 4});
    job_snapshot.absent = {{3, "dead"}, {4, "silent"}};
    const std::string last =
        ", and its last call was all_reduce #99 on 'world' from step.cpp:7, 3 s before; ";
    CHECK(diagnosis(0).cause.text ==
          "ranks 1-2 never issued it; ranks 3-4 cannot be heard from; Rank 1 is late" + last +
              "Rank 2 is stuck in its loop" + last + "rank 3 is dead; rank 4 is frozen or cut off");
    CHECK(diagnosis(0).cause.culprits == std::vector{1, 2, 3, 4});
  }

  TEST_CASE_FIXTURE(Scene, "a chain of any length leads to its first cause") {
    constexpr int last = 500;
    for (int rank = 0; rank < last; ++rank)
      group(tutti::core::format("g{}", rank), {rank, rank + 1});
    for (int rank = 0; rank < last; ++rank) issue(rank, tutti::core::format("g{}", rank));
    const tutti::core::ErrorInfo cause = diagnosis(0).cause;
    CHECK(cause.culprits == std::vector{last});
    CHECK_HAS(cause.text,
              "rank 499 waits in all_reduce #100 on 'g499', and rank 500 never issued it; "
              "the first cause: Rank 500 is late");
    CHECK_HAS(cause.text, "ranks 1-499 are only waiting");
    CHECK(cause.text.size() < 1000);
  }

  TEST_CASE_FIXTURE(Scene, "a cycle is reported as one, without the rank that only waits on it") {
    group("a", {0, 1});
    group("b", {1, 2});
    group("c", {1, 2});
    issue(0, "a");
    issue(1, "b", "device");
    issue(2, "c", "device");
    CHECK_HAS(diagnosis(0).cause.text,
              "a wait cycle: rank 1 waits in all_reduce #100 on 'b', and rank 2 never");
    issue(1, "c", "device");
    issue(2, "b", "device");
    CHECK_HAS(diagnosis(0).cause.text, "on 'c', and rank 1 queued it behind another group's work");
    CHECK(diagnosis(0).cause.culprits == std::vector{1, 2});
  }

  TEST_CASE_FIXTURE(Scene, "a wait that began while the ranks were being asked closes no cycle") {
    group("a", {0, 1});
    group("b", {0, 1});
    issue(0, "a");
    issue(1, "b").start_ns = job_snapshot.snapshots[1].now_ns - 1'000'000;
    job_snapshot.spread = 500us;
    CHECK_HAS(diagnosis(0).cause.text, "a wait cycle");
    job_snapshot.spread = 2ms;
    CHECK(!contains(diagnosis(0).cause.text, "cycle"));
  }

  TEST_CASE_FIXTURE(Scene,
                    "ranks that have all issued it blame only a blocked loop, or a mismatch") {
    group("world", {0, 1});
    issue(0, "world");
    trace::Entry& other = issue(1, "world");
    CHECK(diagnosis(0).cause.text.empty());
    job_snapshot.snapshots[1].loop_blocked = true;
    CHECK_HAS(diagnosis(0).cause.text, "rank 1 issued it but cannot advance it; Rank 1 is stuck");
    other.signature = "broadcast";
    CHECK(diagnosis(0).cause.code == Errc::mismatch);
  }

  TEST_CASE_FIXTURE(Scene, "a large group is not asked whole") {
    std::vector<int> all(1000);
    std::iota(all.begin(), all.end(), 0);
    group("world", all);
    issue(0, "world").waiting_for = {512};
    const trace::Snapshot late = job_snapshot.snapshots[700];
    job_snapshot.snapshots.erase(std::next(job_snapshot.snapshots.begin()),
                                 job_snapshot.snapshots.end());
    CHECK((diagnosis(0).unknown.size() < 20 && diagnosis(0).unknown.contains(512)));
    CHECK(diagnosis(0).unsearched.size() == 1);
    job_snapshot.add(late);
    CHECK(diagnosis(0).cause.culprits == std::vector{700});
  }

  TEST_CASE_FIXTURE(Scene, "a straggler is the rank that the others keep waiting for") {
    group("world", {0, 1, 2});
    const trace::JobSnapshot earlier = job_snapshot;
    for (auto& [rank, own] : job_snapshot.snapshots) {
      own.now_ns += 1000;
      own.waited_ns = 700;
      own.groups.front().host_completed += 10;
    }
    CHECK(find_stragglers(job_snapshot, earlier).empty());
    job_snapshot.snapshots[1].waited_ns = 100;
    CHECK_HAS(find_stragglers(job_snapshot, earlier), "Rank 1 kept coming last, and spent 10%");
  }

  TEST_CASE("a dump of format version 1 opens, also as an editor saves it") {
    const auto dump = std::get<trace::Snapshot>(trace::read_dump(stored_dump()));
    REQUIRE(dump.wait() != nullptr);
    CHECK(dump.title(*dump.wait()) == "all_reduce #3 [loss] on 'world'");
    CHECK(problem_with("\xef\xbb\xbf" + stored_dump() + "\r\n") == "none");
  }

  TEST_CASE("what is no dump is refused with the reason") {
    const std::string dump = stored_dump();
    const auto with = [&](const std::string& part, const std::string& other) {
      return problem_with(std::string(dump).replace(dump.find(part), part.size(), other));
    };
    for (std::size_t length = 0; length + 2 < dump.size(); length += 7) {
      CHECK(problem_with(dump.substr(0, length)) == "it is cut off");
    }
    CHECK_HAS(problem_with("GIF89a"), "not JSON");
    CHECK_HAS(problem_with("[1]"), "not a dump");
    CHECK_HAS(problem_with(std::string(1000000, '[')), "not a dump");
    CHECK_HAS(with("\"version\":1", "\"version\":2"), "format version 2");
    CHECK_HAS(with("\"rank\":0", "\"rank\":\"0\""), "`rank`");
    CHECK_HAS(with("\"rank\":0", "\"rank\":4294967296"), "`rank`");
    CHECK_HAS(with("\"rank\":0", "\"rank\":-1"), "out of range");
    CHECK_HAS(with("[[0,1]]", "[[0,2147483647]]"), "`members`");
  }

  TEST_CASE_FIXTURE(Scene, "a label stays text in a dump, a timeline and a table") {
    group("world", {0});
    issue(0, "world").label = "\"}</b>\n\x1b[2J\xc2\x9b\xff";
    const auto again =
        std::get<trace::Snapshot>(trace::read_dump(write_dump(job_snapshot.snapshots[0])));
    CHECK(again.wait()->label == "\"}</b>\n\x1b[2J\xc2\x9b\xef\xbf\xbd");
    CHECK_HAS(tabulate(job_snapshot), " from step.cpp:7\n");
    CHECK_HAS(tabulate(job_snapshot), R"(["}</b>\x0a\x1b[2J\x9b)");
    std::ostringstream timeline;
    write_timeline(job_snapshot, timeline);
    CHECK_HAS(timeline.str(), R"(#100 [\"}</b>\n\u001b[2J)");
    CHECK_HAS(problem_with(timeline.str()), "not a dump");  // So it is JSON.
  }
}

}  // namespace test
