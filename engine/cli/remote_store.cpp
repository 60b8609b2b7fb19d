#include "cli/remote_store.hpp"

#include <future>

#include "control/rendezvous/store_connector.hpp"
#include "executor/loop_thread.hpp"

namespace tutti::cli {

void close_remote_store(const control::StoreLocator& locator, const control::Secret& secret,
                        const core::ErrorInfo& cause) {
  struct Request {
    std::shared_ptr<control::StoreConnector> connector;
    control::ConnectionPtr link;
    std::promise<void> over;
  };
  const executor::LoopThread thread("tutti-store");
  const auto request = std::make_shared<Request>();
  const auto over = request->over.get_future();
  const auto end = [&own = *request](const auto&) {
    own.connector->stop();
    own.over.set_value();
  };
  // The store closes the connection once it has read the message.
  const auto tell = [&own = *request, cause, end](control::ConnectionPtr link) {
    own.link = std::move(link);
    own.link->listen({[](control::Frame) {}, end});
    own.link->send(
        encode(control::StoreMessage{.type = control::StoreMessage::Type::close, .cause = cause}));
  };
  thread.reactor()->post([=, reactor = thread.reactor()] {
    request->connector = std::make_shared<control::StoreConnector>(
        reactor, std::make_shared<os::BlockingPool>(),
        control::LaunchConfig{.locator = locator, .secret = secret},
        control::StoreConnector::Handlers{[](const std::string&) {}, end, tell, {}});
    request->connector->start();
  });
  over.wait_for(std::chrono::seconds(2));
  thread.reactor()->post([request] { *request = {}; });
}

}  // namespace tutti::cli
