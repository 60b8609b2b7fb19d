#include "control/consensus/reachability_poll.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "core/util/hash.hpp"

namespace tutti::control {

using namespace std::chrono_literals;
using core::TimePoint;

void ReachabilityPoll::on_frame(LinkId link, Frame frame, TimePoint now) {
  const auto message = decode<Message>(frame);
  if (!message) return;
  if (!message->is_answer && message->id > highest_) return join(message->id, link, now);
  const auto wave = waves_.find(message->id);
  // If a poll crosses itself on a link, each copy counts as the answer to the other.
  if (wave != waves_.end() && std::erase(wave->second.awaited, link) != 0) {
    wave->second.result.add(message->result);
  } else if (!message->is_answer) {
    answer(link, message->id, {.broken = wave == waves_.end() && message->id != highest_});
  }
}

void ReachabilityPoll::join(Id id, std::optional<LinkId> parent, TimePoint now) {
  highest_ = id;
  EchoRound& wave = waves_[id] = {parent};
  const Bytes frame = encode(Message{.id = id});
  for (const auto& [link, state] : monitor_.links()) {
    if (link == parent || monitor_.is_silent(state, now)) continue;
    port_.send(link, frame);
    wave.awaited.push_back(link);
  }
}

void ReachabilityPoll::answer(LinkId link, Id id, PollResult result) {
  if (!monitor_.links().contains(link)) return;
  port_.send(link, encode(Message{.id = id, .is_answer = true, .result = std::move(result)}));
}

TimePoint ReachabilityPoll::next_tick() const {
  return waves_.empty() && monitor_.has_urgent_alert() ? due_ : core::never;
}

// While an alert lasts, the poll is repeated with backoff, and mostly by the same rank.
void ReachabilityPoll::finish(Id id, EchoRound& wave, TimePoint now) {
  const LinkMonitor::Settings& settings = monitor_.settings();
  if (!wave.result.broken) {
    wave.result.add(
        PollResult::of(settings.rank, monitor_.alerts(), monitor_.reachable(), monitor_.dialing()));
  }
  if (id != highest_) return;
  const core::Duration pause = 2ms * (1U << std::min(wave.parent ? repeats_ : repeats_++, 10U));
  due_ = now + (wave.parent ? 2 * settings.heartbeat : std::min(pause, settings.heartbeat));
}

std::optional<PollResult> ReachabilityPoll::tick(TimePoint now) {
  const LinkMonitor::Settings& settings = monitor_.settings();
  if (std::exchange(escalations_seen_, monitor_.escalations()) != monitor_.escalations()) {
    // All neighbours of a rank miss it at once, and one poll serves all, so starts are staggered.
    const auto turn = static_cast<int>(core::mix(highest_.number, settings.rank) % 16);
    const auto spread = static_cast<int>(std::bit_width(static_cast<unsigned>(settings.size))) - 2;
    const TimePoint soon = now + (250us * turn * std::max(spread, 0));
    due_ = due_ > now ? std::min(due_, soon) : soon;
    repeats_ = 0;
  }
  if (now >= next_tick()) join({highest_.number + 1, settings.rank}, {}, now);
  std::optional<PollResult> own;
  for (auto each = waves_.begin(); each != waves_.end();) {
    auto& [id, wave] = *each;
    const auto is_lost = [&](LinkId link) { return !monitor_.works(link, now); };
    if (std::erase_if(wave.awaited, is_lost) != 0) wave.result.broken = true;
    if (!wave.awaited.empty()) {
      ++each;
      continue;
    }
    finish(id, wave, now);
    if (wave.parent) {
      answer(*wave.parent, id, std::move(wave.result));
    } else if (!wave.result.broken) {
      own = std::move(wave.result);
    }
    each = waves_.erase(each);
  }
  return own;
}

}  // namespace tutti::control
