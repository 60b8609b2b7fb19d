#include "executor/asio_reactor.hpp"

#include <cerrno>
#include <utility>
#include <vector>

#include "core/util/text.hpp"
#include "executor/asio_config.hpp"
#include "executor/handler_memory.hpp"
#include "os/unique_fd.hpp"

namespace tutti::executor {

using PlainExecutor = net::io_context::executor_type;
using ClockTimer = net::basic_waitable_timer<core::Clock>;

namespace {

/// Whether this thread is running the executor. An `any_io_executor` cannot tell, so this asks the
/// executor inside it, if that has one of these types.
template <class... Executors>
bool runs_here(const net::any_io_executor& executor) {
  const auto runs = [](const auto* inner) {
    return inner != nullptr && inner->running_in_this_thread();
  };
  return (runs(executor.target<Executors>()) || ...);
}

std::string why_no_loop(int error) {
  if (!uses_io_uring) return "Asio cannot set up epoll: " + os::describe_errno(error);
  const char* const remedy = error == ENOMEM
                                 ? "raise the limit on locked memory (`ulimit -l`)"
                                 : "allow it in the container's seccomp profile and in the sysctl "
                                   "kernel.io_uring_disabled";
  return core::format(
      "this build of tutti runs on io_uring, which cannot be set up: {}; {}, or build tutti with "
      "-DTUTTI_IO_URING=OFF to use epoll",
      os::describe_errno(error), remedy);
}

}  // namespace

/// What a Timer or an FdWatcher shares with its outstanding handlers.
struct AsioReactor::Slot : core::Hook<> {
  void run() const {
    if (alive && core::fork_count == fork_generation) callback();
  }

  void drop_asio_objects() {
    timer.reset();
    if (descriptor) descriptor->release();
    descriptor = nullptr;
    unlink();
  }

  Callback callback;
  unsigned fork_generation = core::fork_count;
  std::atomic<bool> alive = true;
  HandlerMemory memory;
  std::unique_ptr<ClockTimer> timer;
  std::unique_ptr<net::posix::stream_descriptor> descriptor;
  /// For reading and for writing: the number of the wait that is outstanding, or 0.
  std::array<std::atomic<std::uint64_t>, 2> waits{};
  std::uint64_t last_wait = 0;
};

class AsioReactor::Handle {
 public:
  Handle(std::shared_ptr<AsioReactor> reactor, Callback callback) : reactor_(std::move(reactor)) {
    slot_->callback = std::move(callback);
  }
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;

  ~Handle() {  // NOLINT(bugprone-exception-escape): an open descriptor is released without fail
    if (reactor_->is_forked_child()) {
      // Leaked: a forked child shares the parent's epoll set, and must take nothing out of it.
      new (&slot_) std::shared_ptr<Slot>();
      return;
    }
    slot_->alive = false;
    const std::scoped_lock lock(reactor_->mutex_);
    slot_->drop_asio_objects();
  }

 protected:
  /// Calls `function` with the reactor's lock, unless the loop is gone.
  template <class Function>
  void use(const Function& function) {
    if (reactor_->is_forked_child()) return;
    const std::scoped_lock lock(reactor_->mutex_);
    if (reactor_->executor_ != nullptr) function(*reactor_, *slot_);
  }

  template <class Function>
  auto handler(Function function) {
    return net::bind_allocator(
        HandlerAllocator<void>(slot_->memory),
        [slot = slot_, function](auto... result) { function(*slot, result...); });
  }

 private:
  std::shared_ptr<AsioReactor> reactor_;
  std::shared_ptr<Slot> slot_ = std::make_shared<Slot>();
};

class AsioReactor::AsioTimer final : public core::Timer, Handle {
 public:
  AsioTimer(std::shared_ptr<AsioReactor> owner, Callback callback)
      : Handle(std::move(owner), std::move(callback)) {
    use([](AsioReactor& reactor, Slot& slot) {
      slot.timer = std::make_unique<ClockTimer>(reactor.executor_);
      reactor.slots_.push(slot);
    });
  }

  void post() override {
    use([&](AsioReactor& reactor, Slot&) {
      auto run = handler([](const Slot& slot) { slot.run(); });
      if (reactor.plain_) {
        net::post(*reactor.plain_, std::move(run));
      } else {
        net::post(reactor.executor_, std::move(run));
      }
    });
  }

  void set(core::TimePoint when) override {
    use([&](AsioReactor&, Slot& own) {
      own.timer->expires_at(when);
      own.timer->async_wait(handler([](const Slot& slot, const auto& cancelled) {
        if (!cancelled) slot.run();
      }));
    });
  }

  void cancel() override {
    use([](AsioReactor&, Slot& slot) { slot.timer->cancel(); });
  }
};

class AsioReactor::AsioFdWatcher final : public core::FdWatcher, Handle {
 public:
  AsioFdWatcher(std::shared_ptr<AsioReactor> owner, int descriptor, Callback callback)
      : Handle(std::move(owner), std::move(callback)) {
    use([&](AsioReactor& reactor, Slot& slot) {
      slot.descriptor =
          std::make_unique<net::posix::stream_descriptor>(reactor.executor_, descriptor);
      reactor.slots_.push(slot);
    });
  }

  void await(bool readable, bool writable) override {
    use([&](AsioReactor&, Slot& slot) {
      if (readable) start(slot, 0, net::posix::descriptor_base::wait_read);
      if (writable) start(slot, 1, net::posix::descriptor_base::wait_write);
      if (readable || writable) return;
      if ((slot.waits[0].exchange(0) | slot.waits[1].exchange(0)) != 0) slot.descriptor->cancel();
    });
  }

 private:
  void start(Slot& own, std::size_t way, net::posix::descriptor_base::wait_type type) {
    if (own.waits[way] != 0) return;
    const std::uint64_t number = own.waits[way] = ++own.last_wait;
    own.descriptor->async_wait(type, handler([way, number](Slot& slot, const auto&) {
                                 std::uint64_t expected = number;
                                 if (slot.waits[way].compare_exchange_strong(expected, 0))
                                   slot.run();
                               }));
  }
};

class AsioReactor::Service final : public net::execution_context::service {
 public:
  using key_type = Service;

  explicit Service(net::execution_context& context) : service(context) {}

  void add(const std::shared_ptr<AsioReactor>& reactor) {
    const std::scoped_lock lock(mutex_);
    std::erase_if(reactors_, [](const auto& each) { return each.expired(); });
    reactors_.push_back(reactor);
  }

 private:
  void shutdown() override {
    for (const auto& each : std::exchange(reactors_, {})) {
      if (const auto reactor = each.lock()) reactor->die();
    }
  }

  std::mutex mutex_;
  std::vector<std::weak_ptr<AsioReactor>> reactors_;
};

std::shared_ptr<AsioReactor> AsioReactor::create(const net::any_io_executor& executor) {
  os::watch_forks();
  auto self = std::make_shared<AsioReactor>();
  self->executor_ = net::prefer(executor, net::execution::outstanding_work.untracked);
  if (const auto* plain = self->executor_.target<PlainExecutor>()) self->plain_ = *plain;
  // Services die in reverse order, so those behind timers and descriptors must exist first.
  try {
    const ClockTimer timer(executor);
    const net::posix::stream_descriptor descriptor(executor);
  } catch (const NetError& error) {
    const int code = error.code().value();
    throw Error(os::is_shortage(code) ? Errc::resource_exhausted : Errc::network_error,
                why_no_loop(code));
  }
  net::execution_context& context = net::query(executor, net::execution::context);
  self->context_ = &context;
  net::use_service<Service>(context).add(self);
  return self;
}

void AsioReactor::die() {
  if (is_forked_child()) return;
  std::unique_lock lock(mutex_);
  const Callback notify = std::exchange(on_death_, {});
  lock.unlock();
  if (notify) notify();
  lock.lock();
  while (Slot* slot = slots_.front()) slot->drop_asio_objects();
  executor_ = nullptr;
  plain_.reset();
}

void AsioReactor::post(Callback callback) {
  if (is_forked_child()) return;
  const std::scoped_lock lock(mutex_);
  if (executor_ != nullptr) net::post(executor_, std::move(callback));
}

std::unique_ptr<core::Timer> AsioReactor::make_timer(Callback callback) {
  return std::make_unique<AsioTimer>(shared_from_this(), std::move(callback));
}

std::unique_ptr<core::FdWatcher> AsioReactor::make_fd_watcher(int descriptor, Callback callback) {
  return std::make_unique<AsioFdWatcher>(shared_from_this(), descriptor, std::move(callback));
}

void AsioReactor::on_death(Callback callback) {
  const std::scoped_lock lock(mutex_);
  on_death_ = std::move(callback);
}

bool AsioReactor::runs_in_this_thread() const {
  const std::scoped_lock lock(mutex_);
  using PoolExecutor = net::thread_pool::executor_type;
  return runs_here<PlainExecutor, PoolExecutor, net::strand<PlainExecutor>,
                   net::strand<PoolExecutor>, net::strand<net::any_io_executor>>(executor_);
}

net::any_io_executor AsioReactor::executor() const {
  if (is_forked_child()) return net::system_executor();
  const std::scoped_lock lock(mutex_);
  if (executor_ == nullptr) return net::system_executor();
  return executor_;
}

}  // namespace tutti::executor
