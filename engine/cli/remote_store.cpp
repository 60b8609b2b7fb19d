#include "cli/remote_store.hpp"

#include <future>

#include "control/approach.hpp"
#include "loop/loop_thread.hpp"

namespace tutti::cli {

void close_remote_store(const control::Venue& venue, const control::Secret& secret,
                        const core::Cause& cause) {
  struct Visit {
    std::shared_ptr<control::Approach> approach;
    control::ConnectionPtr link;
    std::promise<void> over;
  };
  const loop::LoopThread thread("tutti-store");
  const auto visit = std::make_shared<Visit>();
  const auto over = visit->over.get_future();
  const auto end = [&own = *visit](const auto&) {
    own.approach->stop();
    own.over.set_value();
  };
  // The store hangs up once it has read it.
  const auto tell = [&own = *visit, cause, end](control::ConnectionPtr link) {
    own.link = std::move(link);
    own.link->listen({[](control::Frame) {}, end});
    own.link->send(
        encode(control::StoreMessage{.type = control::StoreMessage::Type::close, .cause = cause}));
  };
  thread.reactor()->post([=, reactor = thread.reactor()] {
    visit->approach = std::make_shared<control::Approach>(
        reactor, std::make_shared<os::Helpers>(),
        control::Placement{.venue = venue, .secret = secret},
        control::Approach::Handlers{[](const std::string&) {}, end, tell, {}});
    visit->approach->start();
  });
  over.wait_for(std::chrono::seconds(2));
  thread.reactor()->post([visit] { *visit = {}; });
}

}  // namespace tutti::cli
