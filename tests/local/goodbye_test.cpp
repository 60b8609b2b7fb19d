// Real nodes on loopback, each with a thread that the test can hold up.

#include <future>
#include <thread>

#include "control/control_plane.hpp"
#include "executor/loop_thread.hpp"
#include "support/checks.hpp"
#include "support/port.hpp"

namespace test {
namespace {

namespace control = tutti::control;
using control::GossipMessage;

/// What a node hears of rank 0's going, and of its own state.
struct Hearing : control::ControlPlane::Events {
  virtual ~Hearing() = default;
  void on_connected() override { connected.set_value(); }
  void on_closed() override { closed.set_value(); }
  void on_notice(const GossipMessage& notice) override {
    if (notice.rank == 0 && notice.type <= GossipMessage::Type::exited)
      going.set_value(notice.type);
  }
  void on_rendezvous_failed(const tutti::core::ErrorInfo& cause) override {
    FAIL_CHECK(cause.text);
  }
  void on_waiting(const tutti::core::ErrorInfo& /*cause*/) override {}
  void on_nccl_key(const std::string& /*key*/) override {}
  void on_peer_table(const control::PeerTable& /*peer table*/, int /*rank*/,
                     std::uint64_t /*by*/) override {}
  void on_half_window_elapsed(const control::ViewChange& /*view change*/) override {}
  void on_lease(const control::Lease& /*lease*/) override {}
  void on_heartbeat(tutti::core::Duration /*interval*/) override {}
  void on_candidates(const std::vector<control::PeerInfo>& /*peers*/) override {}
  void on_peer_message(int /*rank*/, control::Frame /*direct message*/) override {}
  void on_peer_messages_lost(int /*rank*/) override {}
  void on_data_link(int /*rank*/, control::DataLink /*link*/) override {}
  void on_data_link_failed(int /*rank*/, const control::LinkProblem& /*problem*/) override {}

  std::promise<void> connected;
  std::promise<void> closed;
  std::promise<GossipMessage::Type> going;
};

struct Member {
  Member(const Port& port, int rank) {
    node->rendezvous(std::make_shared<tutti::os::BlockingPool>(),
                     {.rank = rank,
                      .size = 3,
                      .locator = {.host = port.endpoint().host(), .port = port.endpoint().port},
                      .hosts_store = rank == 0},
                     {.rank = rank,
                      .launch_rank = rank,
                      .size = 3,
                      .liveness_ns = tutti::core::Duration(1h).count(),
                      .incarnation = static_cast<std::uint64_t>(rank + 1)});
  }
  Member(const Member&) = delete;
  Member& operator=(const Member&) = delete;
  ~Member() {
    node->simulate_crash();
  }  // NOLINT(bugprone-exception-escape): only an allocation throws

  std::shared_ptr<Hearing> hearing = std::make_shared<Hearing>();
  tutti::executor::LoopThread loop{"test"};
  std::shared_ptr<control::ControlPlane> node =
      std::make_shared<control::ControlPlane>(loop.reactor(), loop.reactor(), hearing);
};

}  // namespace

TEST_SUITE("local") {
  TEST_CASE("a rank that leaves does not close a link on which its goodbye is still queued") {
    const Port port;
    Member leaver(port, 0);
    Member quick(port, 1);
    Member slow(port, 2);
    for (Member* each : {&leaver, &quick, &slow}) each->hearing->connected.get_future().wait();

    std::promise<void> go_on;
    slow.loop.reactor()->post([until = go_on.get_future().share()] { until.wait(); });
    // More than the sockets hold, so that the goodbye queues behind it.
    leaver.node->use_protocol([](control::ControlProtocol& protocol, tutti::core::TimePoint now) {
      protocol.publish({.type = GossipMessage::Type::stopping, .body = control::Bytes(15U << 20U)},
                       now);
    });
    leaver.node->close(1h);
    CHECK(quick.hearing->going.get_future().get() == GossipMessage::Type::exited);
    // This gives a fault the time to show, and takes away the goodbye's other way.
    std::this_thread::sleep_for(100ms);
    quick.node->simulate_crash();
    quick.hearing->closed.get_future().wait();

    go_on.set_value();
    CHECK(slow.hearing->going.get_future().get() == GossipMessage::Type::exited);
    leaver.hearing->closed.get_future().wait();
  }
}

}  // namespace test
