#include <string>

#include "support/checks.hpp"
#include "support/command.hpp"

namespace test {

TEST_SUITE("programs") {
  // The solution x (1 - x^2) y (1 - y) is highest on the grid at x = 74 / 128 and y = 64 / 128.
  TEST_CASE("the solver finds the known solution on any number of ranks") {
    for (const std::string ranks : {"1", "3", "4"}) {
      Command run({program("tutti"), "run", "-n", ranks, "--", program("solver")});
      REQUIRE_MESSAGE(run.finish() == 0, run.output());
      CHECK_HAS(run.output(), "the peak is 0.096224785, in row 63 and column 73");
    }
  }
}

}  // namespace test
