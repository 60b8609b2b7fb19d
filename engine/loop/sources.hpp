#pragma once

#include <algorithm>
#include <memory>
#include <vector>

#include "core/backend.hpp"

namespace tutti::loop {

/// All that the loop polls. Needs the runtime's lock.
class Sources {
 public:
  void add(std::shared_ptr<core::Source> source) { sources_.push_back(std::move(source)); }
  /// Takes effect at the next `rest`, since a thread may be polling it.
  void remove(const core::Source& source) { leaving_.push_back(&source); }

  core::Activity poll(core::Lock& lock) {
    core::Activity activity = core::Activity::idle;
    ++pollers_;
    // By index, because a poll may let go of the lock.
    for (std::size_t i = 0; i < sources_.size(); ++i) {  // NOLINT(modernize-loop-convert)
      activity = std::max(activity, sources_[i]->poll(lock));
    }
    --pollers_;
    return activity;
  }

  void rest() {
    for (const auto& source : sources_) source->rest();
    if (pollers_ != 0) return;
    for (const core::Source* gone : leaving_) {
      std::erase_if(sources_, [&](const auto& source) { return source.get() == gone; });
    }
    leaving_.clear();
  }

 private:
  std::vector<std::shared_ptr<core::Source>> sources_;
  std::vector<const core::Source*> leaving_;
  int pollers_ = 0;
};

}  // namespace tutti::loop
