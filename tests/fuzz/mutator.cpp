// Gives each target its seeds, and seeded mutations of them: mutator [SEED] [ROUNDS]

#include <sys/resource.h>

#include <array>
#include <cstdio>
#include <random>

#include "fuzz/targets.hpp"
#include "support/sanitized.hpp"

namespace {

using namespace std::string_view_literals;

/// Counts and lengths at the edges of their types, in binary and as text.
constexpr std::array edges{"\0\0\0\0"sv,   "\xff\xff\xff\xff"sv, "\xff\xff\xff\x7f"sv,
                           "\0\0\0\x80"sv, "\0\0\x10\0"sv,       "-1"sv,
                           "65536"sv,      "4294967295"sv,       "9223372036854775807"sv,
                           "1e999"sv,      "[0-65535]"sv,        "\r\n"sv};

std::string mutate(std::string input, std::mt19937& random) {
  for (auto changes = 1 + (random() % 3); changes != 0 && !input.empty(); --changes) {
    const std::size_t at = random() % input.size();
    const std::string_view edge = edges.at(random() % edges.size());
    switch (random() % 6) {
      case 0: input[at] = static_cast<char>(random()); break;
      case 1: input[at] = static_cast<char>(input[at] ^ (1 << (random() % 8))); break;
      case 2: input.replace(at, edge.size(), edge); break;
      case 3: input.insert(at, edge); break;
      case 4: input.erase(at, 1 + (random() % 16)); break;
      default: input.insert(at, input.substr(random() % input.size(), random() % 64));
    }
  }
  return input;
}

void try_target(const fuzz::Target& target, unsigned long seed, unsigned long rounds) {
  std::printf("%s: ", target.name);
  std::fflush(stdout);
  for (const std::string& good : target.seeds)
    fuzz::require(target.run(good), "a seed is accepted");
  std::mt19937 random(seed);
  unsigned long accepted = 0;
  for (unsigned long round = 0; round < rounds; ++round) {
    accepted += target.run(mutate(target.seeds[round % target.seeds.size()], random)) ? 1U : 0U;
  }
  std::printf("%lu of %lu accepted\n", accepted, rounds);
  fuzz::require((accepted != 0 || target.is_signed) && accepted != rounds,
                "mutations fall on both sides of the checks");
}

}  // namespace

int main(int argc, char** argv) try {
  constexpr unsigned long usual_rounds = test::sanitized ? 500 : 20000;
  if (!test::sanitized) {
    // A sanitizer reserves far more than this for itself.
    const rlimit cap{256U << 20U, 256U << 20U};
    fuzz::require(::setrlimit(RLIMIT_AS, &cap) == 0, "memory is capped");
  }
  const unsigned long seed = argc > 1 ? std::stoul(argv[1]) : 1;
  std::printf("seed %lu\n", seed);
  for (const fuzz::Target& target : fuzz::all_targets()) {
    try_target(target, seed, (argc > 2 ? std::stoul(argv[2]) : usual_rounds) / target.slowness);
  }
  return 0;
} catch (const std::exception& error) {
  std::printf("this does not hold: %s\n", error.what());
  return 1;
}
