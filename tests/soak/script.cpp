#include "soak/script.hpp"

#include <algorithm>

#include "core/util/text.hpp"

namespace soak {

Script Script::draw(std::uint64_t seed, int size) {
  Random random(seed);
  // Those that take a timeout are rarer. Of two ranks, one cannot go on without a frozen other.
  std::discrete_distribution<int> faults{8, size > 2 ? 1.0 : 0.0, 4, 4, 4, 2, 2, 4, 4};
  Script script{.seed = random(),
                .fault = static_cast<Fault>(faults(random)),
                .victim = below(random, size),
                .steps = below(random, 12),
                .splits = below(random, 3) == 0};
  if (script.fault != Fault::freeze && below(random, 8) == 0)
    script.second_victim = below(random, size);
  return script;
}

bool Script::explains(const tutti::Error& error, int victims_world_rank) const {
  using enum tutti::Errc;
  const auto is = [&](auto... codes) { return ((error.code() == codes) || ...); };
  const bool names_it = std::ranges::count(error.culprits(), victims_world_rank) != 0;
  const bool alone = names_it && error.culprits().size() == 1;
  switch (fault) {
    case Fault::exception: return alone && is(abandoned, aborted);
    case Fault::cancellation: return alone && is(cancelled, aborted);
    case Fault::mismatch: return names_it && is(mismatch);
    case Fault::late_rank:
    case Fault::blocked_loop: return names_it && is(timed_out);
    // The group lives, so a rank may first hear that another has moved on to `recover`.
    case Fault::shutdown: return (alone && is(peer_left)) || is(aborted);
    case Fault::recovery: return is(aborted);
    default: return false;
  }
}

std::string Script::describe() const {
  if (fault >= Fault::none) return "no fault";
  return tutti::core::format("{} of the group's rank {} after {} steps",
                             fault_names.at(static_cast<std::size_t>(fault)), victim, steps);
}

}  // namespace soak
