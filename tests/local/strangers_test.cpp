// Whom the store and the ranks let in.

#include <deque>

#include "control/connection/listener.hpp"
#include "support/caller.hpp"
#include "support/cluster.hpp"

namespace test {
namespace {

namespace control = tutti::control;
using control::Answer;
using control::Greeting;
using control::Hello;
using control::StoreMessage;
using control::Welcome;

constexpr const char* right_secret = "the secret of the test's job";
constexpr const char* wrong_secret = "the secret of some other job";

Welcome open_link(const Caller& caller, const Hello& hello, const char* secret) {
  return caller.open(hello, control::Secret(secret));
}

struct Guarded {
  auto join(int rank, std::string_view secret = right_secret) {
    return cluster.start_join_with(rank,
                                   {.address = address, .timeout = generous, .secret = secret});
  }

  Cluster cluster{2, false};
  tutti::os::Endpoint store = cluster.port().endpoint();
  std::string address = cluster.port().address();
};

}  // namespace

TEST_SUITE("local") {
  TEST_CASE_FIXTURE(Guarded, "strangers and other versions take no place in a meeting") {
    const auto host = join(0);
    const Caller silent(store);
    const Caller browser(store);
    const Caller boaster(store);
    const Caller newer(store);
    Caller(store).reset();
    browser.write(std::as_bytes(std::span("GET / HTTP/1.1\r\n\r\n")));
    boaster.write(control::encode(std::uint32_t{control::max_greeting + 1}));
    newer.send(control::Preamble{Greeting::expected_magic, 999});
    CHECK((browser.is_hung_up_on() && boaster.is_hung_up_on()));
    CHECK_HAS(newer.receive<Answer>().refusal, "speaks wire version 999");
    CHECK(join(1).sync().size() == 2);
    CHECK(host.sync().size() == 2);
  }

  TEST_CASE_FIXTURE(Guarded, "a rank gives up at once on a store of another version") {
    const tutti::os::UniqueFd listener = tutti::os::listen_on(store);
    const auto guest = join(1);
    // Under load, the rank may have given up on a dial and made another.
    while (!guest.done()) {
      if (!tutti::os::wait_until_ready(listener, true, tutti::core::Clock::now() + 10ms)) continue;
      const Caller newer = Caller::accept(listener);
      newer.send(control::Preamble{Answer::expected_magic, 999});
      std::ignore = newer.read(control::max_greeting);
    }
    CHECK_ERROR(result(guest), Errc::mismatch, "it speaks wire version 999 and this process");
  }

  TEST_CASE_FIXTURE(Guarded, "those who wait hear of another version, unless it is another job's") {
    const auto host = cluster[0].engine.join({.rank = 0, .size = 3, .address = address});
    const Caller astray(store);
    astray.send(Greeting{.version = 998, .job = 5});
    CHECK(astray.is_hung_up_on());
    const Caller newer(store);
    newer.send(Greeting{.version = 999});
    CHECK(newer.receive<Answer>().version == control::wire_version);
    const Caller waiter(store);
    REQUIRE(waiter.open().refusal.empty());
    waiter.send(StoreMessage{.type = StoreMessage::Type::register_rank,
                             .peer_table = {.peers = {{.rank = 1, .launch_rank = 1, .size = 3}}}});
    CHECK_HAS(waiter.receive<StoreMessage>().cause.text,
              "refused a process that speaks wire version 999");
  }

  TEST_CASE_FIXTURE(Guarded,
                    "a crowd of silent strangers is kept to its limit, and blocks no rank") {
    const auto host = join(0);
    std::deque<Caller> crowd;
    while (crowd.size() < control::Listener::max_pending_connections + 20)
      crowd.emplace_back(store);
    CHECK(join(1).sync().size() == 2);
    CHECK(host.sync().size() == 2);
    CHECK((crowd.front().is_hung_up_on() && crowd.back().is_open()));
  }

  TEST_CASE_FIXTURE(Guarded,
                    "a rank with another secret or none is told so, and the meeting goes on") {
    const auto host = join(0);
    CHECK_ERROR(result(join(1, wrong_secret)), Errc::mismatch, "it has another secret");
    CHECK_ERROR(result(join(1, "")), Errc::mismatch, "copy ~/.tutti-secret to each machine");
    cluster[1].world = join(1).sync();
    cluster[0].world = host.sync();
    cluster.warm_up();
  }

  TEST_CASE_FIXTURE(Guarded, "a rank with a secret stays out of a job that has the default one") {
    const auto host = join(0, "");
    CHECK_ERROR(result(join(1)), Errc::mismatch, "it has another secret");
  }

  TEST_CASE_FIXTURE(
      Guarded, "every kind of link asks for the version and the secret, and no proof works twice") {
    const auto host = join(0);
    cluster[1].world = join(1).sync();
    cluster[0].world = host.sync();
    const Caller insider(store);
    REQUIRE(open_link(insider, {}, right_secret).refusal.empty());
    insider.send(StoreMessage{StoreMessage::Type::look_up});
    const control::PeerTable peer_table = insider.receive<StoreMessage>().peer_table;
    const control::PeerInfo& peer_info = peer_table.peers.at(0);

    using control::LinkType;
    for (const auto& door :
         {peer_info.endpoint, tutti::os::Endpoint::local(peer_info.local_name)}) {
      for (const auto purpose :
           {LinkType::control, LinkType::data, LinkType::direct, LinkType::peer_table}) {
        const Hello hello{.type = purpose, .job = peer_table.job, .from = 1, .to = 0};
        CHECK_HAS(open_link(Caller(door), hello, wrong_secret).refusal, "another secret");
        const Caller bare(door);
        bare.send(Greeting{.job = peer_table.job});
        CHECK_HAS(bare.receive<Answer>().refusal, "another secret");
        const Caller newer(door);
        newer.send(Greeting{.version = 999, .job = peer_table.job});
        CHECK_HAS(newer.receive<Answer>().refusal, "speaks wire version 999");
        CHECK(newer.is_hung_up_on());
      }
    }

    std::vector<control::Bytes> said;
    CHECK(Caller(store).open({}, control::Secret(right_secret), &said).refusal.empty());
    const Caller replayer(store);
    replayer.send_frame(said.at(0));
    CHECK(replayer.receive<Answer>().refusal.empty());
    replayer.send_frame(said.at(1));
    CHECK(replayer.is_hung_up_on());
    cluster.warm_up();
  }

  TEST_CASE_FIXTURE(Guarded, "a store that cannot prove the secret learns nothing of a rank") {
    const tutti::os::UniqueFd listener = tutti::os::listen_on(store);
    const auto guest = join(1);
    const Caller impostor = Caller::accept(listener);
    impostor.send(Answer{.records = impostor.receive<Greeting>().records});
    CHECK_ERROR(result(guest), Errc::mismatch, "it has another secret");
    CHECK(impostor.is_hung_up_on());
  }
}

}  // namespace test
