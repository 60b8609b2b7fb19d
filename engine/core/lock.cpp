#include "core/lock.hpp"

namespace tutti::core {

void Lock::wait(std::condition_variable_any& signal, TimePoint deadline) {
  if (has_deferred()) {
    const Unlocked unlocked(*this);
    return;
  }
  if (deadline == never) {
    signal.wait(runtime_.mutex_);
  } else {
    signal.wait_until(runtime_.mutex_, deadline);
  }
}

void Lock::wait_for_any_work(TimePoint deadline) {
  ++runtime_.sleepers_;
  wait(runtime_.changed_, deadline);
  --runtime_.sleepers_;
}

}  // namespace tutti::core
