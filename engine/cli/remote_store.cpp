#include "cli/remote_store.hpp"

#include <future>

#include "control/connection/frame_reader.hpp"
#include "control/rendezvous/store_connector.hpp"
#include "executor/loop_thread.hpp"

namespace tutti::cli {
namespace {

struct Request {
  core::Task run(std::shared_ptr<core::Reactor> reactor, control::LaunchConfig config,
                 control::StoreMessage message) {
    control::StoreConnector connector(reactor, std::make_shared<os::BlockingPool>(), config);
    control::StoreConnector::Result result = co_await connector.connect(*runner);
    if (result.connection) {
      control::FrameReader link(*runner, std::move(result.connection));
      link.connection().send(encode(message));
      // The store closes the connection once it has read the message.
      co_await runner->wait([&link] { return link.end().has_value(); });
    }
    over.set_value();
  }

  std::unique_ptr<control::TaskRunner> runner;
  std::promise<void> over;
};

}  // namespace

void close_remote_store(const control::StoreLocator& locator, const control::Secret& secret,
                        const core::ErrorInfo& cause) {
  const executor::LoopThread thread("tutti-store");
  const auto request = std::make_shared<Request>();
  const auto over = request->over.get_future();
  thread.reactor()->post([=, reactor = thread.reactor()] {
    request->runner = std::make_unique<control::TaskRunner>(*reactor);
    request->runner->start(
        request->run(reactor, {.locator = locator, .secret = secret},
                     {.type = control::StoreMessage::Type::close, .cause = cause}));
  });
  over.wait_for(std::chrono::seconds(2));
  thread.reactor()->post([request] { request->runner.reset(); });
}

}  // namespace tutti::cli
