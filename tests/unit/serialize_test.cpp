#include "control/connection/handshake.hpp"
#include "control/protocol/gossip_message.hpp"
#include "support/checks.hpp"

namespace test {

using tutti::control::Bytes;
using tutti::control::decode;
using tutti::control::GossipMessage;

TEST_SUITE("unit") {
  TEST_CASE("a notice survives the wire, and every cut-off copy is refused") {
    const Bytes frame = tutti::control::encode(GossipMessage{GossipMessage::Type::group_left,
                                                             3,
                                                             99,
                                                             {Errc::aborted, "why", {3, 4}},
                                                             {{5, 6}, {{1, {2, 3}, {4, 5}}}}});
    const GossipMessage notice = decode<GossipMessage>(frame).value_or(GossipMessage{});
    CHECK((notice.rank == 3 && notice.group == 99 && notice.cause.text == "why"));
    CHECK(notice.cause.culprits == std::vector{3, 4});
    CHECK(notice.final_counters.traffic.at(0).received[1] == 5);
    for (std::size_t size = 0; size < frame.size(); ++size)
      CHECK(!decode<GossipMessage>(std::span(frame).first(size)));
  }

  TEST_CASE("the first bytes of a link are those that every release expects") {
    using namespace std::string_view_literals;
    const auto starts_with = [](auto message, std::string_view start) {
      const Bytes frame = tutti::control::encode(message);
      return std::ranges::equal(std::span(frame).first(start.size()),
                                std::as_bytes(std::span(start)));
    };
    CHECK(starts_with(tutti::control::Greeting{.version = 2, .job = 3},
                      "tut?\2\0\0\0\3\0\0\0\0\0\0\0"sv));
    CHECK(starts_with(tutti::control::Answer{.version = 2}, "tut!\2\0\0\0"sv));
    CHECK(tutti::control::max_greeting == 1024);
  }

  TEST_CASE("a huge count with nothing behind it is refused") {
    CHECK(!decode<std::vector<std::string>>(Bytes(8, std::byte{0xff})));
  }
}

}  // namespace test
