// Recovery among real processes, which are killed, frozen and replaced.

#include "support/job.hpp"

namespace test {
namespace {

/// These must all come to one group, in one generation.
void await_group(Job& job, std::initializer_list<int> processes, const std::string& members) {
  const std::string words = "members: " + members + ". generation ";
  std::string first;
  for (const int process : processes) {
    Command& rank = job[process];
    REQUIRE_MESSAGE(rank.await_output(words), rank.output());
    const std::size_t start = rank.output().find(words);
    const std::string line = rank.output().substr(start, rank.output().find('\n', start) - start);
    if (first.empty()) first = line;
    CHECK(line == first);
    CHECK(!contains(rank.output(), "WRONG DATA"));
  }
}

void start_ranks(Job& job, int size) {
  for (int rank = 0; rank < size; ++rank) job.start_next();
  job.await_all("generation 0");
}

void check_shrink_and_grow(const std::string& backend) {
  Job job("survive", backend, 4, 0, 4);
  job.host_store();
  start_ranks(job, 4);
  job[0].signal(SIGKILL);
  await_group(job, {1, 2, 3}, "1 2 3");
  job.start(0);
  await_group(job, {1, 2, 3, 4}, "1 2 3 4");
  job.store.reset();
  job[2].signal(SIGKILL);
  await_group(job, {1, 3, 4}, "1 3 4");
}

void check_second_death(const std::string& backend, int delay_us) {
  CAPTURE(delay_us);
  Job job("survive-dying", backend, 4, 0, 4);
  job.variables["DELAY_US"] = std::to_string(delay_us);
  start_ranks(job, 4);
  job[2].signal(SIGKILL);
  await_group(job, {1, 3}, "1 3");
}

void check_eviction(const std::string& backend) {
  Job job("survive", backend, 3, 0);
  job.await_all("generation 0");
  job[0].signal(SIGSTOP);
  await_group(job, {1, 2}, "1 2");
  job[0].signal(SIGCONT);
  job.expect(0, 1, "has been evicted");
  CHECK(job[0].count("members") == 1);
}

void check_sigterm(const std::string& backend) {
  Job job("survive", backend, 3, 0, 3);
  job.variables["PATIENT"] = "1";
  start_ranks(job, 3);
  // So that the signal finds rank 1 with a work pending.
  job[0].signal(SIGSTOP);
  std::this_thread::sleep_for(100ms);
  job[1].signal(SIGTERM);
  REQUIRE(job[1].await_output("stopping"));
  job[0].signal(SIGCONT);
  await_group(job, {0, 2}, "0 2");
  for (const int rank : {0, 2}) CHECK_HAS(job[rank].output(), "\npeer_left: ");
  job.expect(1, 143, "stopping");
}

void check_death_after_join(const std::string& backend, int size, int victim) {
  Job job("survive-joining", backend, size, victim);
  std::string members = "members:";
  for (int rank = 0; rank < size; ++rank) {
    if (rank != victim) members += " " + std::to_string(rank);
  }
  for (int rank = 0; rank < size; ++rank) {
    if (rank != victim) REQUIRE_MESSAGE(job[rank].await_output(members + "."), job[rank].output());
  }
}

}  // namespace

TEST_SUITE("process") {
  TEST_CASE("a job loses rank 0, takes a replacement, and then outlives its store") {
    check_shrink_and_grow("host");
  }

  TEST_CASE("a worker that gets SIGTERM leaves, and the rest recover") { check_sigterm("host"); }

  TEST_CASE("all survivors get a group to recover if a rank dies just after its join") {
    for (int victim = 0; victim < 8; ++victim) check_death_after_join("host", 8, victim);
  }

  TEST_CASE("a job that is suspended for longer than its timeouts goes on") {
    Job job("survive-hasty", "host", 4, 0);
    job.await_all("generation 0");
    // The others are then all inside a call, waiting for rank 0.
    job[0].signal(SIGSTOP);
    std::this_thread::sleep_for(100ms);
    for (int rank = 1; rank < 4; ++rank) job[rank].signal(SIGSTOP);
    std::this_thread::sleep_for(5s);
    for (int rank = 1; rank < 4; ++rank) job[rank].signal(SIGCONT);
    std::this_thread::sleep_for(500ms);
    job[0].signal(SIGCONT);
    std::this_thread::sleep_for(500ms);
    job[3].signal(SIGKILL);
    await_group(job, {0, 1, 2}, "0 1 2");
    for (int rank = 0; rank < 3; ++rank)
      CHECK_MESSAGE(job[rank].count("members") == 2, job[rank].output());
  }

  TEST_CASE("a recovery outlives its leader, who hosts the store, whenever that dies") {
    for (const int delay_us : {0, 200, 500, 1000, 2000, 4000}) check_second_death("host", delay_us);
  }

  TEST_CASE("either of two ranks survives the other, even one that stalls before it dies") {
    for (const int victim : {0, 1}) {
      Job job("survive", "host", 2, 0, 2);
      job.variables["PATIENT"] = "1";
      start_ranks(job, 2);
      if (victim == 1) {
        job[victim].signal(SIGSTOP);
        std::this_thread::sleep_for(2750ms);  // Over two and a half heartbeats of 1 s.
      }
      job[victim].signal(SIGKILL);
      await_group(job, {1 - victim}, std::to_string(1 - victim));
    }
  }

  TEST_CASE("a frozen rank that wakes learns that it was evicted") { check_eviction("host"); }

  TEST_CASE("one of two ranks does not go on while the other may be running") {
    Job job("survive", "host", 2, 0);
    job.await_all("generation 0");
    job[1].signal(SIGSTOP);
    job.expect(0, 69, "a majority is 2; nothing came from rank 1");
  }

  TEST_CASE("workers that restart at one store meet afresh, however late rank 0 is") {
    Job job("survive", "host", 2, 0, 2);
    job.host_store();
    start_ranks(job, 2);
    for (const int rank : {0, 1}) job[rank].signal(SIGSTOP);
    REQUIRE(job.start(1).await_output("joining"));
    // Any order must work. The pauses only make it likely that the store sees this one.
    std::this_thread::sleep_for(200ms);
    for (const int rank : {0, 1}) job[rank].signal(SIGKILL);
    std::this_thread::sleep_for(200ms);
    job.start(0);
    await_group(job, {2, 3}, "0 1");
    CHECK_HAS(job[2].output(), "generation 0");
  }

  TEST_CASE("tutti run keeps going, replaces as many ranks as it may, and ends a frozen one") {
    const auto run = [](const char* flag, const std::string& script) {
      return Command(
          {program("tutti"), "run", "-n", "2", flag, "--grace", "1", "--", "sh", "-c", script});
    };
    Command kept = run("--keep-going", "[ $RANK = 0 ] && exit 3; sleep 2.5; echo done");
    Command failing = run("--respawn=2", "exit 3");
    Command frozen = run("--keep-going", "[ $RANK = 0 ] && kill -STOP $$; sleep 0.2");
    CHECK_MESSAGE(kept.finish() == 0, kept.output());
    CHECK(kept.last_line() ==
          "tutti run: the job finished, though rank 0 exited with code 3; rank 1 finished");
    CHECK(failing.finish() == 3);
    CHECK(failing.count("starting a replacement") == 2);
    CHECK_MESSAGE(frozen.finish() == 0, frozen.output());
  }
}

TEST_SUITE("gpu") {
  TEST_CASE("on NCCL, a job loses rank 0 and takes a replacement") { check_shrink_and_grow("gpu"); }
  TEST_CASE("on NCCL, a recovery outlives a death while it sets up") {
    for (const int delay_us : {20000, 250000}) check_second_death("gpu", delay_us);
  }
  TEST_CASE("on NCCL, a worker that gets SIGTERM leaves") { check_sigterm("gpu"); }
  TEST_CASE("on NCCL, all survivors recover from a death just after a join") {
    check_death_after_join("gpu", 3, 0);
  }
  TEST_CASE("on NCCL, a frozen rank is evicted") { check_eviction("gpu"); }
}

}  // namespace test
