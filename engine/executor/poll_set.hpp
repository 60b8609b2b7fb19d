#pragma once

#include <algorithm>
#include <memory>
#include <vector>

#include "core/backend.hpp"

namespace tutti::executor {

/// All that the loop polls. Needs the runtime's lock.
class PollSet {
 public:
  void add(std::shared_ptr<core::Pollable> pollable) { pollables_.push_back(std::move(pollable)); }
  /// Takes effect at the next `prepare_to_sleep`, since a thread may be polling it.
  void remove(const core::Pollable& pollable) { leaving_.push_back(&pollable); }

  core::Activity poll(core::Lock& lock) {
    core::Activity activity = core::Activity::idle;
    ++pollers_;
    // By index, because a poll may let go of the lock.
    for (std::size_t i = 0; i < pollables_.size(); ++i) {  // NOLINT(modernize-loop-convert)
      activity = std::max(activity, pollables_[i]->poll(lock));
    }
    --pollers_;
    return activity;
  }

  [[nodiscard]] core::TimePoint poll_by() const {
    core::TimePoint earliest = core::never;
    for (const auto& pollable : pollables_) earliest = std::min(earliest, pollable->poll_by());
    return earliest;
  }

  bool shares_cpu(int cpu) {
    bool shared = false;
    for (const auto& pollable : pollables_) shared = pollable->shares_cpu(cpu) || shared;
    return shared;
  }

  void prepare_to_sleep() {
    for (const auto& pollable : pollables_) pollable->prepare_to_sleep();
    if (pollers_ != 0) return;
    for (const core::Pollable* gone : leaving_) {
      std::erase_if(pollables_, [&](const auto& pollable) { return pollable.get() == gone; });
    }
    leaving_.clear();
  }

 private:
  std::vector<std::shared_ptr<core::Pollable>> pollables_;
  std::vector<const core::Pollable*> leaving_;
  int pollers_ = 0;
};

}  // namespace tutti::executor
