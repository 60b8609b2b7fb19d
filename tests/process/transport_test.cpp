// How real processes choose between shared memory and TCP, and what they do without.

#include <deque>
#include <filesystem>
#include <random>

#include "support/checks.hpp"
#include "support/command.hpp"
#include "support/port.hpp"

namespace test {
namespace {

using tutti::cli::Variables;

/// Three ranks' region has the same size as a link.
constexpr const char* full_size = "shares 2048 KiB of /memfd:tutti (deleted)";

/// Three ranks that use all their links. A restriction meets `victim`, or with -1, all of them.
struct Traffic : Command {
  explicit Traffic(const char* transport, const char* restriction = "", int victim = -1)
      : Command({program("tutti"), "run", "-n", "3", "--", program("scenario"), "traffic", "host",
                 std::to_string(victim)},
                {{"TUTTI_TRANSPORT", transport}, {"RESTRICT", restriction}}),
        code(finish()) {}
  int code;
};

/// The group has a region only if its first rank shares memory with both others.
void expect_success(const Traffic& job, int shared_links, bool warns = false) {
  INFO(job.output());
  CHECK(job.code == 0);
  CHECK(job.count("all right") == 3);
  CHECK(job.count("shares ") == (2 * shared_links) + (shared_links == 3 ? 3 : 0));
  CHECK((job.count("warning") > 0) == warns);
}

}  // namespace

TEST_SUITE("process") {
  TEST_CASE("ranks on one machine share anonymous memory, unless they are told not to") {
    const Traffic automatic("");
    expect_success(automatic, 3);
    CHECK(automatic.count(full_size) == 9);
    expect_success(Traffic("shm"), 3);
    expect_success(Traffic("tcp"), 0);
  }

  TEST_CASE("a rank that gets no shared memory is reached by TCP, and the others still share") {
    for (const int victim : {0, 2}) {
      const Traffic job("auto", "memory", victim);
      expect_success(job, 1, true);
      CHECK_HAS(job.output(),
                "by TCP, which is slower than shared memory: rank " + std::to_string(victim));
    }
  }

  TEST_CASE("with the transport shm, that is an error which states the size") {
    const Traffic job("shm", "memory");
    CHECK(job.code != 0);
    CHECK_HAS(job.output(), "could not reserve the 65536 bytes");
  }

  TEST_CASE("little shared memory means smaller buffers") {
    const Traffic job("auto", "large-memory");
    expect_success(job, 3);
    CHECK(job.count("shares 128 KiB") == 9);
  }

  TEST_CASE("where the kernel forbids a pull, large messages go through the buffer") {
    expect_success(Traffic("auto", "pull", 1), 3);
  }

  TEST_CASE("where io_uring is forbidden, a build on it names the remedy, and one on epoll runs") {
    const Traffic job("auto", "io_uring");
#ifdef ASIO_HAS_IO_URING
    CHECK(job.code == 1);
    CHECK_HAS(job.output(), "-DTUTTI_IO_URING=OFF");
#else
    expect_success(job, 3);
#endif
  }
}

// The script of this name gives it a /dev/shm that no other program uses.
TEST_SUITE("killed-jobs") {
  TEST_CASE("jobs that are killed at any moment leave no shared memory behind") {
    std::mt19937 random(33);  // NOLINT(bugprone-random-generator-seed): so that a failure repeats
    for (int trial = 0; trial < 100; ++trial) {
      const Port port;
      std::deque<Command> ranks;
      for (const char* rank : {"0", "1"}) {
        ranks.emplace_back(
            std::vector<std::string>{program("scenario"), "loop", "host"},
            Variables{{"RANK", rank}, {"WORLD_SIZE", "2"}, {"MASTER_ADDR", port.address()}});
      }
      REQUIRE(ranks.back().await_output(trial % 4 == 0 ? "running" : "joining"));
      std::this_thread::sleep_for(1us * (random() % 5000));
      for (const Command& rank : ranks) rank.signal(SIGKILL);
      for (Command& rank : ranks) REQUIRE(rank.finish() != -1);
    }
    for (const auto& file : std::filesystem::directory_iterator("/dev/shm"))
      FAIL_CHECK(file.path().string());
  }
}

}  // namespace test
