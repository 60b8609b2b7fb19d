#include "soak/jobs/plan.hpp"

#include "core/util/hash.hpp"
#include "core/util/text.hpp"
#include "soak/random.hpp"

namespace soak::jobs {
namespace {

using namespace std::chrono_literals;
using tutti::core::Duration;

Duration up_to(Random& random, Duration most) { return most * below(random, 1001) / 1000; }

/// `among` must not be empty.
int pick(Random& random, const Ranks& among) {
  for (;;) {
    if (const int rank = below(random, max_ranks); has(among, rank)) return rank;
  }
}

int draw_size(Random& random, Fault fault) {
  if (fault == Fault::no_memory) return 2 + below(random, 3);
  // Of two ranks, neither may go on when the other falls silent.
  const bool needs_majority =
      (fault <= Fault::partition && fault != Fault::brief_reset) || fault == Fault::freeze;
  const int least = needs_majority ? 3 : 2;
  const std::array most{5, 5, 5, 8, 8, 8, 8, 16, 16, max_ranks};
  return least + below(random, most.at(static_cast<std::size_t>(below(random, 10))) - least + 1);
}

void draw_network_fault(Random& random, Plan& plan) {
  plan.machines = plan.size;
  plan.action = static_cast<Action>(below(random, 3));
  if (below(random, 2) == 0) plan.heal_at = up_to(random, 2 * plan.liveness);
  plan.others = plan.all() & ~plan.victims;
  switch (plan.fault) {
    case Fault::one_way: (below(random, 2) == 0 ? plan.inbound : plan.outbound) = false; break;
    case Fault::hears_one:
      plan.others &= ~only(pick(random, plan.others));
      plan.outbound = below(random, 2) == 0;
      break;
    case Fault::brief_reset:
      plan.action = Action::reset;
      plan.heal_at = up_to(random, 200ms);
      [[fallthrough]];
    case Fault::single_link: plan.others = only(pick(random, plan.others)); break;
    case Fault::partition:
      for (int more = below(random, plan.size / 2); more != 0; --more)
        plan.victims |= only(pick(random, ~plan.victims & plan.all()));
      plan.others = plan.all() & ~plan.victims;
      break;
    default: break;
  }
}

}  // namespace

Plan Plan::draw(std::uint64_t seed, std::optional<Fault> fault, Duration liveness) {
  Random random(tutti::core::mix(seed, 0));
  std::discrete_distribution<int> faults{4, 3, 3, 3, 3, 4, 3, 2, 3, 1, 1, 2, 1, 1, 1};
  Plan plan{.seed = seed, .liveness = liveness};
  plan.fault = fault.value_or(static_cast<Fault>(faults(random)));
  plan.size = draw_size(random, plan.fault);
  plan.machines = std::array{1, 1, 2, plan.size}.at(static_cast<std::size_t>(below(random, 4)));
  plan.by_tcp = below(random, 4) == 0;
  if (plan.size >= 4 && below(random, 2) == 0)
    plan.columns = 2 + below(random, (plan.size / 2) - 1);
  plan.victim = below(random, plan.size);
  plan.victims = only(plan.victim);
  plan.kill_at = up_to(random, 30ms);
  switch (plan.fault) {
    case Fault::kill: plan.killed = plan.victims; break;
    case Fault::freeze: plan.heal_at = up_to(random, 2 * liveness); break;
    case Fault::suspension:
      plan.victims = plan.all();
      plan.heal_at = liveness * 7 / 2;
      break;
    case Fault::no_descriptors:
      plan.killed = only(pick(random, plan.all() & ~plan.victims));
      plan.heal_at = 1s;
      break;
    default: break;
  }
  if (plan.is_of_network()) draw_network_fault(random, plan);

  // A crash on top, if the healthy ranks are a majority even so.
  const Ranks healthy = plan.all() & ~plan.at_fault();
  if (plan.fault <= Fault::kill && below(random, 5) == 0 &&
      2 * (static_cast<int>(healthy.count()) - 1) > plan.size) {
    plan.killed |= only(pick(random, healthy));
    if (plan.is_of_network()) plan.kill_at = up_to(random, 2 * liveness);
  }
  // Some jobs end while the fault is still being found out.
  plan.finish_at = std::max(plan.kill_at, plan.heal_at.value_or(0s)) +
                   up_to(random, plan.is_of_network() ? 2 * liveness : 100ms);
  if (plan.fault == Fault::none) plan.finish_at = {};
  return plan;
}

Ranks Plan::at_fault() const {
  switch (fault) {
    case Fault::single_link: return victims | others | killed;
    // With three ranks, that is a single link.
    case Fault::hears_one: return victims | killed | (size == 3 ? others : Ranks());
    case Fault::partition:
      return 2 * static_cast<int>(victims.count()) == size ? all() : victims | killed;
    case Fault::brief_reset:
    case Fault::suspension:
    case Fault::no_descriptors:
    case Fault::none: return killed;
    default: return victims | killed;
  }
}

std::string list(const Ranks& ranks) {
  std::string words;
  for (int rank = 0; rank < max_ranks; ++rank) {
    if (has(ranks, rank)) words += tutti::core::format("{}{}", words.empty() ? "" : " ", rank);
  }
  return "{" + words + "}";
}

std::string Plan::describe() const {
  std::string words =
      tutti::core::format("{} ranks on {} machines{}", size, machines, by_tcp ? ", by TCP" : "");
  if (columns != 0) words += tutti::core::format(", in {} columns", columns);
  if (fault == Fault::none) return words;
  words += tutti::core::format("; {} of {}", fault_names.at(static_cast<std::size_t>(fault)),
                               list(victims));
  if (is_of_network()) {
    const std::array actions{"drops", "drops large", "resets"};
    words += tutti::core::format(", which {}{}{}{}", actions.at(static_cast<std::size_t>(action)),
                                 inbound ? " from" : "", outbound ? " to " : " ", list(others));
  }
  if (heal_at) words += tutti::core::format(", for {}", *heal_at);
  if (killed.any()) words += tutti::core::format("; {} killed at {}", list(killed), kill_at);
  return words + tutti::core::format("; may finish at {}", finish_at);
}

}  // namespace soak::jobs
