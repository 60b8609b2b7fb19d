// Ranks that are real processes, and die, freeze, throw, fork or get signals.

#include "support/job.hpp"
#include "support/meeting.hpp"

namespace test {
namespace {

using std::to_string;

void check_kill(const std::string& backend, const std::string& scenario, int victim) {
  Job job(scenario, backend, 4, victim);
  job.await_all("running");
  job[victim].signal(SIGKILL);
  const auto start = Clock::now();
  for (int rank = 0; rank < 4; ++rank) {
    if (rank == victim) continue;
    job.expect(rank, 0, "peer_died of rank " + to_string(victim), start);
    CHECK_HAS(job[rank].output(), "carried on with 3");
  }
}

void check_freeze(const std::string& backend, int victim) {
  Job job("loop", backend, 4, victim);
  job.await_all("running");
  job[victim].signal(SIGSTOP);
  for (int rank = 0; rank < 4; ++rank) {
    if (rank != victim) job.expect(rank, 0, "peer_frozen of rank " + to_string(victim));
  }
  job[victim].signal(SIGCONT);
  job.expect(victim, 0, "peer_frozen of rank " + to_string(victim));
}

void check_throw(const std::string& backend) {
  Job job("throw", backend, 3, 1);
  job.expect(1, 1, "tutti: the loss is NaN");
  for (const int rank : {0, 2}) {
    job.expect(rank, 69, "failed: the loss is NaN");
    CHECK_HAS(job[rank].output(), "rank 1 (host");
  }
}

void check_signal(const std::string& backend, int signal) {
  Job job("wait", backend, 2, 0);
  job.await_all("waiting");
  job[0].signal(signal);
  job.expect(0, 128 + signal, "stopping");
  job.expect(1, 69, ") got " + tutti::cli::signal_name(signal));
}

void check_exits(const std::string& backend) {
  for (const std::string scenario :
       {"exit", "exit-cold", "main-never-joined", "main-return", "main-stopped",
        "main-context-first", "main-static-engine", "main-forked"}) {
    CAPTURE(scenario);
    Command alone({program("scenario"), scenario, backend});
    Command launched(
        {program("tutti"), "run", "-n", "2", "--", program("scenario"), scenario, backend});
    CHECK_MESSAGE(alone.finish() == 7, alone.output());
    CHECK_MESSAGE(launched.finish() == 7, launched.output());
    CHECK_MESSAGE(contains(launched.last_line(), " exited with code 7"), launched.output());
    CHECK_MESSAGE(!contains(launched.last_line(), "killed"), launched.output());
    const bool silent =
        scenario == "main-never-joined" || (scenario.starts_with("exit") && backend == "host");
    CHECK(alone.count("warning") == (silent ? 0 : 1));
  }
}

void check_fork(const std::string& backend) {
  for (const std::string scenario : {"fork-exit", "fork-return"}) {
    Job job(scenario, backend, 2, 0);
    for (const int rank : {0, 1}) job.expect(rank, 0, "child status 0");
  }
}

}  // namespace

TEST_SUITE("process") {
  TEST_CASE("every survivor names a rank that is killed, and groups without it carry on") {
    for (int victim = 0; victim < 4; ++victim) check_kill("host", "loop", victim);
  }
  TEST_CASE("a forked child does not keep a dead rank's links open") {
    check_kill("host", "fork-linger", 2);
  }
  TEST_CASE("every rank names one that is frozen, and so does it when it wakes") {
    check_freeze("host", 0);
  }
  TEST_CASE("an error exit does not wait for pending work, and the others print its message") {
    check_throw("host");
  }
  TEST_CASE("a failure that nobody awaited makes the exit code 1") {
    Job job("unseen", "host", 2, 1);
    job.expect(0, 0, "");
    job.expect(1, 1, "the shutdown was not clean");
  }
  TEST_CASE("state left from a collective does not spoil the exit") { check_exits("host"); }
  TEST_CASE("a forked child's handles are inert, and the parent goes on") { check_fork("host"); }

  TEST_CASE("a signal cancels the job, and the others print it") {
    for (const int signal : {SIGINT, SIGTERM}) check_signal("host", signal);
  }

  TEST_CASE("the first signal lets pending work drain") {
    Job job("drain", "host", 2, 0);
    job.await_all("waiting");
    job[0].signal(SIGTERM);
    REQUIRE(job[0].await_output("stopping"));
    job[1].signal(SIGUSR1);
    job.expect(0, 143, "drained");
  }

  TEST_CASE("a second signal aborts") {
    Job job("shielded", "host", 2, 0);
    job.await_all("waiting");
    job[0].signal(SIGINT);
    REQUIRE(job[0].await_output("stopping"));
    job[0].signal(SIGINT);
    job.expect(0, 130, "");
    job.expect(1, 69, "got SIGINT, and is leaving");
  }

  TEST_CASE("a signal ends a job that blocks its loop") {
    Job job("blocked", "host", 1, 0);
    job.await_all("waiting");
    job[0].signal(SIGTERM);
    job.expect(0, 143, "stopping");
  }

  TEST_CASE("a rank that dies during the meeting is named, rank 0 too") {
    for (const int victim : {0, 1}) {
      Job job("wait", "host", 4, victim, 2);
      await_two_of_four(job.port());
      job[victim].signal(SIGKILL);
      job.expect(1 - victim, 69, "join: rank " + to_string(victim));
    }
  }

  TEST_CASE("a rank that freezes during the meeting is named once the rest have come") {
    Job job("wait", "host", 4, 1, 2);
    await_two_of_four(job.port());
    job[1].signal(SIGSTOP);
    for (const int rank : {2, 3}) job.start(rank);
    for (const int rank : {0, 2, 3}) job.expect(rank, 69, "is frozen");
  }

  TEST_CASE("the environment has no say after join") {
    Job job("environment", "host", 2, 0);
    job.expect(1, 0, "rank 1 of 2 local 1");
  }

  TEST_CASE("exit_when_stuck ends a process whose executor stays stuck") {
    Job job("stuck", "host", 1, 0);
    job.expect(0, 70, "stuck in a handler on the engine's executor");
  }
}

TEST_SUITE("busy") {
  TEST_CASE("a rank whose loop is busy for a minute is not declared dead") {
    Job job("busy", "host", 3, 1);
    job.await_all("still together");
  }
}

TEST_SUITE("gpu") {
  TEST_CASE("on NCCL, every survivor names a rank that is killed") { check_kill("gpu", "loop", 0); }
  TEST_CASE("on NCCL, so they do in the middle of a plan") { check_kill("gpu", "loop-plan", 1); }
  TEST_CASE("on NCCL, a live graph, a plan and registered memory do not spoil the exit") {
    Job returning("graph-return", "gpu", 2, 0);
    for (const int rank : {0, 1}) returning.expect(rank, 0, "a live CUDA graph");
    Job exiting("graph-exit", "gpu", 2, 0);
    for (const int rank : {0, 1}) exiting.expect(rank, 7, "without a shutdown");
  }
  TEST_CASE("on NCCL, a rank that wakes from a freeze reports no success over garbage") {
    check_freeze("gpu", 2);
  }
  TEST_CASE("on NCCL, an error exit does not wait for pending work") { check_throw("gpu"); }
  TEST_CASE("on NCCL, a signal cancels the job") { check_signal("gpu", SIGTERM); }
  TEST_CASE("on NCCL, state left from a collective does not spoil the exit") { check_exits("gpu"); }
  TEST_CASE("on NCCL, a forked child's handles are inert") { check_fork("gpu"); }

  TEST_CASE("a host-only job creates no CUDA context, and a thread that drops a work gets none") {
    Job host("contexts", "host", 2, 0);
    CHECK_MESSAGE(host[0].await_output("no context exists"), host[0].output());
    Job gpu("contexts", "gpu", 2, 0);
    gpu.await_all("a context exists");
    gpu.await_all("the thread has none");
  }
}

}  // namespace test
