#include <deque>
#include <filesystem>
#include <regex>

#include "control/connection/handshake.hpp"
#include "support/caller.hpp"
#include "support/job.hpp"

namespace test {
namespace {

std::vector<std::string> launch(int ranks, const std::string& script) {
  return {program("tutti"),
          "run",
          "-n",
          std::to_string(ranks),
          "--grace",
          "1",
          "--",
          "sh",
          "-c",
          script};
}

/// Each rank leaves a grandchild in a session of its own, and prints both process ids.
constexpr const char* family = "trap '' TERM; setsid sleep 600 & echo pid $! pid $$; ";

bool all_gone(const Command& command) {
  const std::regex pid("pid ([0-9]+)");
  const std::string& text = command.output();
  return eventually([&] {
    return std::none_of(std::sregex_iterator(text.begin(), text.end(), pid), std::sregex_iterator(),
                        [](const std::smatch& match) {
                          return std::filesystem::exists("/proc/" + match.str(1) + "/cwd");
                        });
  });
}

}  // namespace

TEST_SUITE("process") {
  TEST_CASE("tutti run sets the variables, and tags whole lines by rank") {
    Command run(
        launch(3,
               "printf 'a'; sleep 0.05; echo \" $RANK $LOCAL_RANK $WORLD_SIZE $MASTER_ADDR\"; "
               "test $MASTER_PORT -gt 0 && printf 'no newline' >&2"));
    CHECK(run.finish() == 0);
    CHECK_HAS(run.output(), "[0] a 0 0 3 127.0.0.1\n");
    CHECK_HAS(run.output(), "[2] a 2 2 3 127.0.0.1\n");
    CHECK_HAS(run.output(), "[1] no newline\n");
  }

  TEST_CASE("tutti run exits with the first failure's code, and kills what ignores SIGTERM") {
    Command run(
        launch(3, std::string(family) +
                      "if [ $RANK = 1 ]; then echo 'disk full' >&2; exit 42; fi; sleep 600"));
    CHECK(run.finish() == 42);
    CHECK(run.last_line() ==
          "tutti run: rank 1 exited with code 42: disk full; ranks 0, 2 killed by SIGKILL");
    CHECK(all_gone(run));
  }

  TEST_CASE("the summary leads with the first cause, not with the first rank to exit") {
    Command run(launch(2, "if [ $RANK = 0 ]; then exit 69; fi; sleep 0.2; kill -SEGV $$"));
    CHECK(run.finish() == 128 + SIGSEGV);
    CHECK(run.last_line() ==
          "tutti run: rank 1 was killed by SIGSEGV; rank 0 stopped because of another rank");
  }

  TEST_CASE("a rank that fails before it joins ends the others' meeting") {
    Command run({program("tutti"), "run", "-n", "3", "--", program("scenario"), "throw-early",
                 "host", "2"});
    CHECK(run.finish() == 1);
    CHECK_MESSAGE(run.count("join: rank 2 exited with code 1: no such file") == 2, run.output());
  }

  TEST_CASE("tutti run gives a rank its standard streams, though it has none itself") {
    Command run({"sh", "-c",
                 "exec \"$0\" run -- sh -c 'cat && echo out && echo err >&2' <&- >&- 2>&-",
                 program("tutti")});
    CHECK(run.finish() == 0);
  }

  TEST_CASE("tutti run reads numbers in decimal, whatever is around them") {
    Command run({program("tutti"), "run", "-n", " 010\r", "--grace", "1\r\n", "--respawn", "08",
                 "--", "sh", "-c", "echo of $WORLD_SIZE"});
    CHECK(run.finish() == 0);
    CHECK_MESSAGE(run.count("of 10\n") == 10, run.output());
  }

  TEST_CASE("tutti run forwards a signal") {
    Command run(launch(2, "trap 'echo caught; exit 0' INT; echo up; while :; do sleep 0.05; done"));
    REQUIRE(run.await_output("up", 2));
    run.signal(SIGINT);
    CHECK(run.finish() == 130);
    CHECK(run.count("caught") == 2);
    CHECK_HAS(run.last_line(), "stopped by SIGINT");
  }

  TEST_CASE("tutti run leaves no descendant, after a success or its own SIGKILL") {
    Command finishing(launch(2, family));
    CHECK(finishing.finish() == 0);
    CHECK(all_gone(finishing));

    Command killed(launch(2, std::string(family) + "sleep 600"));
    REQUIRE(killed.await_output("pid", 4));
    killed.signal(SIGKILL);
    CHECK(all_gone(killed));
  }

  TEST_CASE("tutti run refuses what it cannot start") {
    Command missing({program("tutti"), "run", "-n", "2", "--", "./no-such-program"});
    CHECK(missing.finish() == 127);
    CHECK(missing.count("cannot run './no-such-program'") == 1);
    Command none({program("tutti"), "run", "-n", "0", "--", "true"});
    CHECK(none.finish() == 2);
    CHECK_HAS(none.output(), "0 not in range");
  }

  TEST_CASE("tutti run refuses machines that do not fit together, and a port that is taken") {
    const auto refusal = [](std::vector<std::string> flags) {
      flags.insert(flags.begin(), {program("tutti"), "run"});
      flags.insert(flags.end(), {"--", "true"});
      Command run(flags);
      CHECK(run.finish() != 0);
      return run.output();
    };
    CHECK_HAS(refusal({"--nnodes", "2", "--node-rank", "0"}), "--rendezvous");
    CHECK_HAS(refusal({"--nnodes", "2", "--rendezvous", "a:1"}), "--node-rank");
    CHECK_HAS(refusal({"--nnodes", "2", "--node-rank", "2"}), "count from 0");
    CHECK_HAS(refusal({"--rendezvous", "a:70000"}), "the port in --rendezvous is \"70000\"");
    const tutti::os::UniqueFd taken = tutti::os::listen_on(tutti::os::loopback);
    CHECK_HAS(refusal({"--port", std::to_string(tutti::os::local_endpoint(taken).port)}),
              "Address already in use; give a free port");
  }

  TEST_CASE("tutti run makes a secret, which keeps a rank from outside out, but not tutti status") {
    const Port port;
    Command run({program("tutti"), "run", "-n", "2", "--port", std::to_string(port.endpoint().port),
                 "--", program("scenario"), "wait", "host"});
    REQUIRE(run.await_output("waiting", 2));
    Command outsider({program("scenario"), "wait", "host"},
                     {{"RANK", "1"}, {"WORLD_SIZE", "2"}, {"MASTER_ADDR", port.address()}});
    CHECK(outsider.finish() == 1);
    CHECK_HAS(outsider.output(), "it has another secret");
    Command status({program("tutti"), "status", "--once", "--interval", "0.05", port.address()});
    CHECK(status.finish() == 0);
    CHECK_HAS(status.output(), "recv");
  }

  TEST_CASE("a store that could never hold all its ranks names the limit at once") {
    const Port port;
    Command rank({"sh", "-c", "ulimit -n 100; exec \"$0\" wait host", program("scenario")},
                 {{"RANK", "0"}, {"WORLD_SIZE", "500"}, {"MASTER_ADDR", port.address()}});
    CHECK(rank.finish() == 1);
    CHECK_HAS(rank.output(),
              "each of 500 ranks, and may have 100; raise its limit with `ulimit -n`");
  }

  TEST_CASE("a store that runs out of descriptors says so to those who wait") {
    using tutti::control::StoreMessage;
    const Port port;
    Command store(
        {"sh", "-c", "ulimit -n 40; exec \"$0\" store $1", program("tutti"), port.address()});
    REQUIRE(store.await_output("The store is at"));
    const Caller first(port.endpoint());
    REQUIRE(first.open().refusal.empty());
    first.send(StoreMessage{.type = StoreMessage::Type::register_rank,
                            .peer_table = {.peers = {{.size = 40}}}});
    CHECK(first.receive<StoreMessage>().absent_count == 39);
    std::deque<Caller> others;
    while (others.size() < 39) others.emplace_back(port.endpoint());
    CHECK_HAS(first.receive<StoreMessage>().cause.text, "Too many open files (raise the limit");
  }

  TEST_CASE("tutti doctor tests the machine, and gives each problem with its remedy") {
    Command well({program("tutti"), "doctor"}, {{"RANK", "1"},
                                                {"WORLD_SIZE", "2"},
                                                {"MASTER_ADDR", "127.0.0.1:1"},
                                                {"SLURM_STEP_NUM_TASKS", "1"}});
    CHECK_MESSAGE(well.finish() == 0, well.output());
    for (const char* words :
         {"since RANK is set, which beats Slurm: rank 1 of 2", "the route to 127.0.0.1",
          "through shared memory", "4 MiB by TCP", "No problem found"}) {
      CHECK_HAS(well.output(), words);
    }
    Command ill({program("tutti"), "doctor"}, {{"TUTTI_INTERFACE", "nowhere0"}});
    CHECK(ill.finish() == 1);
    CHECK_HAS(ill.output(), "PROBLEM  interface      TUTTI_INTERFACE is \"nowhere0\"; give a name");
    CHECK_HAS(ill.output(), "PROBLEM  self-test      2 ranks cannot sum by TCP");
  }

  TEST_CASE("jobs that start together never mix") {
    std::deque<Command> jobs;
    for (int number = 0; number < 32; ++number) {
      jobs.emplace_back(std::vector<std::string>{program("tutti"), "run", "-n", "2",
                                                 program("scenario"), "sum", "host",
                                                 std::to_string(number)});
    }
    for (int number = 0; Command& job : jobs) {
      CHECK_MESSAGE(job.finish() == 0, job.output());
      CHECK_MESSAGE(job.count("sum " + std::to_string(2 * number) + "\n") == 2, job.output());
      ++number;
    }
  }

  TEST_CASE("a second rank 0 fails a meeting with both process ids, and leaves a job alone") {
    const Port port;
    const auto rank = [&](int number) {
      return std::make_unique<Command>(
          std::vector<std::string>{program("scenario"), "wait", "host"},
          tutti::cli::Variables{{"RANK", std::to_string(number)},
                                {"WORLD_SIZE", "2"},
                                {"MASTER_ADDR", port.address()}});
    };
    const auto first = rank(0);
    const Caller once_it_listens(port.endpoint());
    SUBCASE("during the meeting") {
      const auto second = rank(0);
      for (Command* each : {first.get(), second.get()}) {
        CHECK(each->finish() == 1);
        for (const pid_t pid : {first->pid(), second->pid()})
          CHECK_HAS(each->output(), "pid " + std::to_string(pid) + ")");
      }
    }
    SUBCASE("after it") {
      const auto peer = rank(1);
      REQUIRE(first->await_output("waiting"));
      const auto second = rank(0);
      CHECK(second->finish() == 1);
      CHECK_HAS(second->output(), "pid " + std::to_string(first->pid()) + ") is alive");
      first->signal(SIGTERM);
      CHECK(first->finish() == 128 + SIGTERM);
    }
  }

  TEST_CASE("a rank of another launch is turned away, although it was given the same port") {
    const Port port;
    const auto rank = [&](int number, const char* job) {
      return std::make_unique<Command>(
          std::vector<std::string>{program("scenario"), "sum", "host", job},
          tutti::cli::Variables{{"OMPI_COMM_WORLD_RANK", std::to_string(number)},
                                {"OMPI_COMM_WORLD_SIZE", "2"},
                                {"PMIX_NAMESPACE", job},
                                {"MASTER_ADDR", port.address()}});
    };
    const auto host = rank(0, "3");
    const Caller once_it_listens(port.endpoint());
    for (const int number : {1, 0}) {
      const auto stray = rank(number, "4");
      REQUIRE(stray->finish() == 1);
      CHECK_HAS(stray->output(), "where another job meets");
    }
    CHECK(rank(1, "3")->finish() == 0);
    CHECK(host->finish() == 0);
    CHECK_HAS(host->output(), "sum 6");
  }

  TEST_CASE("a malformed variable stops a program with a message that names it") {
    Command rank({program("scenario"), "wait", "host"}, {{"RANK", "first"}, {"WORLD_SIZE", "2"}});
    CHECK(rank.finish() == 1);
    CHECK_HAS(rank.output(), "tutti: join: RANK is \"first\"");
  }
}

}  // namespace test
