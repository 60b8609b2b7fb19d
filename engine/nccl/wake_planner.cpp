#include "nccl/wake_planner.hpp"

#include <algorithm>
#include <utility>

#include "core/util/hash.hpp"

namespace tutti::nccl {
namespace {

using namespace std::chrono_literals;
using core::Activity;
using core::Duration;

/// The loop spins for a shorter work anyway.
constexpr Duration min_planned_wait = 1ms;
/// A duration is steady if it varies by less than this part of itself.
constexpr int steady_divisor = 20;
/// A work is due from this long before its usual time, since a timer and the history are both late.
constexpr Duration lead = 600us;
constexpr Duration overdue_after = 300us;
/// The loop spins while a work up to this long is due. For a longer one, it polls at
/// `min_interval`.
constexpr Duration max_spun_wait = 50ms;
constexpr Duration min_interval = 150us;
constexpr Duration max_interval = 20ms;

}  // namespace

void WaitHistory::add(std::uint64_t key, Duration length) noexcept {
  if (std::exchange(key_, key) != key) lengths_.fill(length);
  newest_ = newest_ + 1 == lengths_.size() ? 0 : newest_ + 1;
  lengths_[newest_] = length;
}

WaitHistory::Range WaitHistory::usual(std::uint64_t key) const noexcept {
  if (key != key_) return {};
  auto sorted = lengths_;
  std::ranges::sort(sorted);
  return {sorted[1], sorted[sorted.size() - 2]};
}

void WakePlanner::identify(core::WorkState& work, std::size_t position) noexcept {
  const std::size_t count = work.calls.empty() ? 0 : work.calls.front().in.count;
  device_work(work).history_key =
      core::mix(reinterpret_cast<std::uintptr_t>(work.where.file_name()),
                work.where.line() + (position << 32U), count);
}

[[gnu::noinline]] Activity WakePlanner::keep_waiting(const core::WorkState& work) noexcept {
  const std::uint64_t key = device_work(work).history_key;
  if (history_of(work).last(key) < min_planned_wait) return Activity::polling;
  const auto [shortest, longest] = history_of(work).usual(key);
  const core::TimePoint now = core::Clock::now();
  const Duration waited = now - work.started;
  if (longest - shortest > longest / steady_divisor || waited > longest + overdue_after)
    return Activity::polling;
  const Duration left = shortest - lead - waited;
  if (left <= 0us && longest <= max_spun_wait) return Activity::due;
  // A work that ends early is noticed within a quarter of its time, and sooner near its usual one.
  const Duration interval = std::clamp(std::min(waited, left) / 4, min_interval, max_interval);
  poll_by_ = std::min(poll_by_, now + (left > 0us ? std::min(interval, left) : interval));
  return Activity::waiting;
}

}  // namespace tutti::nccl
