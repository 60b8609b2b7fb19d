// `tutti run` as a program at a terminal and in a pipeline.

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cstdlib>

#include "support/folder.hpp"
#include "support/job.hpp"

namespace test {
namespace {

/// `$0` is the tutti command.
std::vector<std::string> in_shell(const std::string& script) {
  return {"sh", "-c", script, program("tutti")};
}

class Terminal {
 public:
  Terminal() {
    REQUIRE(::unlockpt(master_.get()) == 0);
    REQUIRE(::ptsname_r(master_.get(), name_.data(), name_.size()) == 0);
  }

  [[nodiscard]] std::string path() const { return name_.data(); }
  bool shows(std::string_view words) {
    return eventually([&] {
      std::array<char, 4096> part{};
      const ssize_t moved = ::read(master_.get(), part.data(), part.size());
      if (moved > 0) screen_.append(part.data(), static_cast<std::size_t>(moved));
      return contains(screen_, words);
    });
  }

 private:
  tutti::cli::File master_{::posix_openpt(O_RDWR | O_NOCTTY | O_NONBLOCK | O_CLOEXEC)};
  std::array<char, 64> name_{};
  std::string screen_;
};

/// Of the process whose id follows "pid " in `text`.
char state_of(const std::string& text) {
  const int pid = std::stoi(text.substr(text.find("pid ") + 4));
  const std::string stat = read_file("/proc/" + std::to_string(pid) + "/stat");
  return stat.empty() ? 'X' : stat.at(stat.rfind(')') + 2);
}

}  // namespace

TEST_SUITE("process") {
  TEST_CASE("at a terminal, what a rank has printed before it crashes is shown") {
    Terminal terminal;
    Command run(in_shell("exec \"$0\" run -- " + program("scenario") + " print-and-crash host >" +
                         terminal.path()));
    CHECK(run.finish() == 128 + SIGKILL);
    CHECK(terminal.shows("[0] one\r\n[0] two\r\n[0] three\r\n"));
  }

  TEST_CASE("a prompt at a terminal, and a progress bar anywhere, show as they are written") {
    Terminal terminal;
    Command prompt(
        in_shell("exec \"$0\" run -- sh -c 'printf loading; sleep 20' >" + terminal.path()));
    CHECK(terminal.shows("[0] loading"));
    Command bar(in_shell(R"(exec "$0" run -- sh -c 'printf "\r10%%\r20%%"; sleep 20; echo late')"));
    CHECK(bar.await_output("\r[0] 10%\r[0] 20%"));
    CHECK(!contains(bar.output(), "late"));
  }

  TEST_CASE("a line that another rank breaks into goes on under its own tag") {
    const Folder folder;
    Command run({program("tutti"), "run", "-n", "2", "--", "sh", "-c",
                 R"(await() { until [ -e $0/$1 ]; do sleep 0.01; done; }
                    if [ $RANK = 0 ]; then printf '\rhalf'; await b; echo ' whole'
                    else await a; echo news; fi)",
                 folder.path()});
    REQUIRE(run.await_output("half"));
    std::ofstream(folder.path() + "/a").close();
    REQUIRE(run.await_output("news"));
    std::ofstream(folder.path() + "/b").close();
    CHECK(run.finish() == 0);
    CHECK(run.output() == "\r[0] half\n[1] news\n[0]  whole\n");
  }

  TEST_CASE("output that cannot be written gets one message, and the exit code 1") {
    Command run(in_shell("exec \"$0\" run -n 2 seq 5 >/dev/full"));
    CHECK(run.finish() == 1);
    CHECK_MESSAGE(run.count("cannot write to standard output: No space left") == 1, run.output());
  }

  TEST_CASE("a slow reader gets all that the ranks wrote, with or without tags") {
    Command tagged(in_shell("\"$0\" run -n 2 seq 200000 | (sleep 0.3; grep -c '^.[01]. [0-9]*$')"));
    CHECK(tagged.await_output("400000\n"));
    Command plain(
        in_shell("\"$0\" run --no-tags seq 200000 | (sleep 0.3; cksum); seq 200000 | cksum"));
    CHECK(plain.finish() == 0);
    CHECK_MESSAGE(plain.count(plain.last_line()) == 2, plain.output());
  }

  TEST_CASE("a signal stops the job although nobody reads its output") {
    const Folder folder;
    const std::string fifo = folder.path() + "/fifo";
    REQUIRE(::mkfifo(fifo.c_str(), S_IRWXU) == 0);
    const tutti::cli::File unread(::open(fifo.c_str(), O_RDWR | O_CLOEXEC));
    Command run(in_shell(R"(exec "$0" run -- sh -c 'echo pid $$ >&2; exec yes' >)" + fifo));
    REQUIRE(run.await_output("\n"));
    CHECK(eventually([&] { return state_of(run.output()) == 'S'; }));
    std::this_thread::sleep_for(100ms);
    run.signal(SIGTERM);
    REQUIRE(eventually([&] { return state_of(run.output()) == 'X'; }));
    CHECK(run.finish() == 128 + SIGTERM);
  }

  TEST_CASE("Ctrl-Z stops the ranks, and fg lets them go on") {
    Command run(in_shell(R"(exec "$0" run -- sh -c 'echo pid $$; exec sleep 60')"));
    REQUIRE(run.await_output("\n"));
    for (int again = 0; again < 2; ++again) {
      run.signal(SIGTSTP);
      CHECK(eventually([&] {
        return state_of(run.output()) == 'T' && state_of("pid " + std::to_string(run.pid())) == 'T';
      }));
      run.signal(SIGCONT);
      CHECK(eventually([&] { return state_of(run.output()) == 'S'; }));
    }
  }

  TEST_CASE("no thread of tutti's takes a signal that the job waits for") {
    Command run({program("tutti"), "run", "-n", "2", program("scenario"), "await-signal", "host"});
    REQUIRE(run.await_output("blocked", 2));
    run.signal(SIGUSR1);
    CHECK(run.finish() == 0);
    CHECK_MESSAGE(run.count("took it") == 2, run.output());
  }

  TEST_CASE("tutti run takes the spellings of mpirun and torchrun") {
    const Port port;
    const std::string number = std::to_string(port.endpoint().port);
    for (const std::string& flags :
         {"--keep-going -np 2 --port " + number, "--nproc_per_node=2 --master_port " + number,
          "--nproc-per-node 2 --node_rank 0 --master_addr 127.0.0.1 --master-port " + number,
          "-n 2 --rendezvous tcp://127.0.0.1:" + number}) {
      Command run(in_shell("exec \"$0\" run " + flags +
                           R"( sh -c 'echo $WORLD_SIZE $MASTER_ADDR $MASTER_PORT $0' -np)"));
      CHECK(run.finish() == 0);
      CHECK_HAS(run.output(), "[1] 2 127.0.0.1 " + number + " -np\n");
    }
    Command help({program("tutti"), "run", "--help"});
    CHECK(help.finish() == 0);
    CHECK_MESSAGE(!contains(help.output(), " in ["), help.output());
  }

  TEST_CASE("escape codes in a message do not reach the terminal") {
    Command alone({program("scenario"), "wait", "host"},
                  {{"RANK", "\x1b[2J"}, {"WORLD_SIZE", "2"}});
    CHECK(alone.finish() == 1);
    CHECK_HAS(alone.output(), R"(RANK is "\x1b[2J")");
    Command run(in_shell(R"(exec "$0" run -- sh -c 'printf "\033[2J\n" >&2; exit 3')"));
    CHECK(run.finish() == 3);
    CHECK_HAS(run.last_line(), R"(code 3: \x1b[2J)");
  }
}

}  // namespace test
