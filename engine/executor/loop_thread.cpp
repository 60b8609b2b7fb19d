#include "executor/loop_thread.hpp"

#include "executor/asio_reactor.hpp"

namespace tutti::executor {

LoopThread::LoopThread(const char* name) {
  auto context = std::make_shared<net::io_context>();
  reactor_ = AsioReactor::create(context->get_executor());
  // A weak pointer keeps the deleter alive, so the deleter drops the context and its descriptors.
  running_ = std::shared_ptr<void>(context.get(), [own = context](void*) mutable {
    net::post(*own, [&running = *own] { running.stop(); });
    own.reset();
  });
  thread_ = os::Thread(name, [context = std::move(context)] {
    const auto guard = net::make_work_guard(*context);
    context->run();
  });
}

LoopThread::~LoopThread() {  // NOLINT(bugprone-exception-escape): only a failed allocation throws
  const bool is_held = running_.use_count() > 1;
  running_.reset();
  if (!is_held) thread_.join_within(std::chrono::milliseconds(200));
}

}  // namespace tutti::executor
