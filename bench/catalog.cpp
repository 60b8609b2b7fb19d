#include "catalog.hpp"

#include <algorithm>

namespace bench {

const std::vector<OtherSubject>& other_subjects() {
  static const std::vector<OtherSubject> all{
      {.name = "faults",
       .help = "how soon a killed or frozen rank is named, and a failed job exits",
       .run = run_faults,
       .ranks = 4,
       .starts_ranks = true},
      {.name = "deadlines",
       .help = "how late a work and a shutdown end that have to be cut off",
       .run = run_deadlines,
       .ranks = 2},
      {.name = "cycles",
       .help = "join, shutdown and abort, -n times, and whether anything leaks",
       .run = run_cycles,
       .flags = {"-n"}},
      {.name = "endurance",
       .help = "whether memory stays flat over -n small operations of all kinds",
       .run = run_endurance,
       .flags = {"-n", "--mode"}},
      {.name = "scaling",
       .help = "time and memory at ten times the size, the groups and the queue's depth",
       .run = run_scaling,
       .flags = {"--repeat"}},
      {.name = "join",
       .help = "how long processes take from their launch until all have joined",
       .run = run_join,
       .backend = Backend::host,
       .ranks = 64,
       .starts_ranks = true},
      {.name = "store",
       .help = "what a meeting costs the store for each simulated client",
       .run = run_store,
       .backend = Backend::host,
       .ranks = 10000,
       .starts_ranks = true},
      {.name = "idle",
       .help = "processor use with nothing to do, and while a peer is late",
       .run = run_idle},
      {.name = "waiting",
       .help = "processor use and the delay of waking, behind a stalled stream",
       .run = run_waiting,
       .backend = Backend::nccl},
      {.name = "plans",
       .help = "a plan of -m sends and receives of -b bytes, beside raw NCCL",
       .run = run_plans,
       .flags = {"-b", "-m", "-n", "--mode"},
       .backend = Backend::nccl},
  };
  return all;
}

const OtherSubject* find_other_subject(std::string_view name) {
  const auto found = std::ranges::find_if(
      other_subjects(), [name](const OtherSubject& subject) { return subject.name == name; });
  return found == other_subjects().end() ? nullptr : &*found;
}

}  // namespace bench
