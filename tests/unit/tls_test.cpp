#include <sys/socket.h>

#include <cerrno>
#include <random>

#include "control/connection/framed_connection.hpp"
#include "host/transport/tcp_stream.hpp"
#include "support/checks.hpp"
#include "support/tls_pair.hpp"

namespace test {

TEST_SUITE("unit") {
  TEST_CASE("a TLS handshake ends only with the same key") {
    CHECK(TlsPair().ends_done == 2);
    CHECK(TlsPair('x').ends_done == 0);
  }

  TEST_CASE("a sealed frame opens only whole, unchanged and once") {
    using tutti::control::Bytes;
    const Bytes frame(20000, std::byte{7});
    const auto opens_after = [&](const auto& change) {
      const TlsPair pair;
      Bytes records;
      tutti::control::seal(*pair.client, frame, records);
      CHECK(std::ranges::search_n(records, 8, std::byte{7}).empty());
      change(pair, records);
      const auto opened = tutti::control::unseal(*pair.server, records);
      CHECK((!opened || opened == frame));
      return opened.has_value();
    };
    CHECK(opens_after([](const TlsPair&, Bytes&) {}));
    for (const std::size_t place : {0U, 3U, 4U, 5U, 16400U, 16407U, 20040U}) {
      CAPTURE(place);
      CHECK(
          !opens_after([&](const TlsPair&, Bytes& records) { records.at(place) ^= std::byte{1}; }));
    }
    // The first record alone.
    CHECK(!opens_after([](const TlsPair&, Bytes& records) { records.resize(16384 + 22); }));
    CHECK(!opens_after([](const TlsPair& pair, Bytes& records) {
      CHECK(tutti::control::unseal(*pair.server, records));
    }));
  }

  TEST_CASE("an encrypted stream keeps its bytes through a full socket and changes of key") {
    std::array<int, 2> ends{};
    REQUIRE(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()) == 0);
    const auto own = [](int end) { return tutti::os::UniqueFd::from([end] { return end; }); };
    TlsPair pair('k', 5);
    tutti::host::TcpStream writer(own(ends[0]), std::move(pair.client));
    tutti::host::TcpStream reader(own(ends[1]), std::move(pair.server));
    std::mt19937 random(3);  // NOLINT(bugprone-random-generator-seed): so that a failure repeats
    std::vector<std::byte> sent(3000000);
    std::ranges::generate(sent, [&] { return static_cast<std::byte>(random()); });
    std::vector<std::byte> received(sent.size());
    const auto some_of = [&](std::size_t left) {
      return std::min<std::size_t>(left, 1 + (random() % (2U << (random() % 19))));
    };
    std::span<const std::byte> unsent = sent;
    std::size_t frame = 0;
    for (std::span unread(received); !unread.empty();) {
      if (frame == 0) frame = some_of(unsent.size());
      if (frame != 0) {
        const std::size_t header = std::min<std::size_t>(frame, 56);
        const auto moved = static_cast<std::size_t>(
            writer.write_some(unsent.first(header), unsent.subspan(header, frame - header)));
        REQUIRE(moved <= frame);
        unsent = unsent.subspan(moved);
        frame -= moved;
      }
      const auto moved =
          static_cast<std::size_t>(reader.read_some(unread.first(some_of(unread.size()))));
      REQUIRE(moved <= unread.size());
      unread = unread.subspan(moved);
      // Whoever sleeps on the socket must be told of all that has been written.
      if (unread.size() > unsent.size())
        REQUIRE((reader.holds_input() || tutti::os::has_input(reader.socket())));
    }
    CHECK(std::ranges::equal(received, sent));
  }
}

}  // namespace test
