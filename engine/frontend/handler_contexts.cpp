// A handler may belong to another execution context than its engine, and that one may die first.

#include <algorithm>
#include <mutex>
#include <utility>
#include <vector>

#include "core/cancellation.hpp"
#include "core/lock.hpp"
#include "executor/asio_reactor.hpp"
#include "tutti/detail/handler_waiter.hpp"

namespace tutti::detail {
namespace {

const executor::AsioReactor& reactor_of(const core::Runtime& runtime) {
  return static_cast<const executor::AsioReactor&>(
      *static_cast<const core::Reactor*>(runtime.executor.get()));
}

class ForeignEngines final : public net::execution_context::service {
 public:
  using key_type = ForeignEngines;

  explicit ForeignEngines(net::execution_context& owner) : service(owner) {}

  void add(const std::shared_ptr<core::Runtime>& runtime) {
    const std::scoped_lock lock(mutex_);
    if (std::ranges::any_of(runtimes_, [&](const auto& each) { return each.lock() == runtime; }))
      return;
    std::erase_if(runtimes_, [](const auto& each) { return each.expired(); });
    runtimes_.push_back(runtime);
  }

 private:
  // The handlers are posted to the dying context, which destroys them and their frames.
  void shutdown() override {
    for (const auto& each : std::exchange(runtimes_, {})) {
      const auto runtime = each.lock();
      if (!runtime || runtime->is_forked_child()) continue;
      core::Lock lock(*runtime);
      const std::vector<Waiter*> waiters = core::end_waits_on(*runtime, &context());
      lock.unlock();
      runtime->await_deliveries();
      // These do not count as deliveries. A strand that has shut down destroys a handler within the
      // post, and an Engine in the handler's frame would then wait for that very delivery.
      for (Waiter* waiter : waiters) waiter->complete(false);
    }
  }

  std::mutex mutex_;
  std::vector<std::weak_ptr<core::Runtime>> runtimes_;
};

[[gnu::noinline]] void track_foreign_context(const core::WorkState& work,
                                             net::execution_context& context) {
  if (!is_done(work)) net::use_service<ForeignEngines>(context).add(work.runtime);
}

}  // namespace

net::any_io_executor executor_of(const core::WorkState& work) {
  if (!work.runtime) return net::system_executor();
  return reactor_of(*work.runtime).executor();
}

bool track_context(const core::WorkState& work, net::execution_context& context) {
  if (work.runtime && reactor_of(*work.runtime).belongs_to(context)) return true;
  track_foreign_context(work, context);
  return false;
}

}  // namespace tutti::detail
