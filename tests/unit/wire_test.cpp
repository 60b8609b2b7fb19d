#include "control/notice.hpp"
#include "support/checks.hpp"

namespace test {

using tutti::control::Bytes;
using tutti::control::decode;
using tutti::control::Notice;

TEST_SUITE("unit") {
  TEST_CASE("a notice survives the wire, and every cut-off copy is refused") {
    const Bytes frame = tutti::control::encode(Notice{Notice::Type::group_left,
                                                      3,
                                                      99,
                                                      {Errc::aborted, "why", {3, 4}},
                                                      {{5, 6}, {{1, {2, 3}, {4, 5}}}}});
    const Notice notice = decode<Notice>(frame).value_or(Notice{});
    CHECK((notice.rank == 3 && notice.group == 99 && notice.cause.text == "why"));
    CHECK(notice.cause.culprits == std::vector{3, 4});
    CHECK(notice.farewell.traffic.at(0).received[1] == 5);
    for (std::size_t size = 0; size < frame.size(); ++size)
      CHECK(!decode<Notice>(std::span(frame).first(size)));
  }

  TEST_CASE("a huge count with nothing behind it is refused") {
    CHECK(!decode<std::vector<std::string>>(Bytes(8, std::byte{0xff})));
  }
}

}  // namespace test
