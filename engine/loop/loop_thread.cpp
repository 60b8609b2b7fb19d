#include "loop/loop_thread.hpp"

#include "loop/asio_reactor.hpp"

namespace tutti::loop {

LoopThread::LoopThread(const char* name) {
  auto context = std::make_shared<net::io_context>();
  reactor_ = AsioReactor::create(context->get_executor());
  stop_ = [&running = *context] { running.stop(); };
  thread_ = os::Thread(name, [context = std::move(context)] {
    const auto guard = net::make_work_guard(*context);
    context->run();
  });
}

LoopThread::~LoopThread() {  // NOLINT(bugprone-exception-escape): only a failed allocation throws
  reactor_->post(std::move(stop_));
  thread_.join_within(std::chrono::milliseconds(200));
}

}  // namespace tutti::loop
