// Ranks that run out of memory, threads or descriptors.

#include "support/job.hpp"
#include "support/sanitized.hpp"

namespace test {

// A sanitizer needs these for itself.
TEST_SUITE("process" * doctest::skip(sanitized)) {
  TEST_CASE("a rank that runs out of memory fails its work, and all ranks name it") {
    Job job("out-of-memory", "host", 2, 1);
    job.expect(1, 1, "ran out of memory");
    job.expect(0, 69, "ran out of memory");
    CHECK_HAS(job[0].output(), "rank 1 (host");
  }

  TEST_CASE("a rank that runs out of descriptors fails its work, and all ranks name it") {
    Job job("out-of-descriptors", "host", 8, 5);
    for (int rank = 0; rank < 8; ++rank) job.expect(rank, rank == 5 ? 1 : 69, "`ulimit -n`");
  }

  TEST_CASE("a process that cannot start a thread says so") {
    Command alone({program("scenario"), "sum", "host", "-1"}, {{"RESTRICT", "threads"}});
    CHECK(alone.finish() == 1);
    CHECK_HAS(alone.output(), "cannot start a thread");
  }
}

}  // namespace test
