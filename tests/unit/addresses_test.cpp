#include "control/rendezvous/addresses.hpp"

#include "control/rendezvous/store_advertisement.hpp"
#include "os/net/socket.hpp"
#include "support/checks.hpp"

namespace test {
namespace {

using namespace tutti::control;
namespace os = tutti::os;

os::Endpoint ip(const char* number, std::uint16_t port = 0) {
  return os::resolve(number, port, os::Lookup::numeric).endpoints.at(0);
}

/// Docker's bridge comes first, and has the same address on every machine.
std::vector<os::Interface> machine(const char* v4, const char* v6) {
  return {{"docker0", ip("172.17.0.1")},
          {"lo", ip("127.0.0.1")},
          {"eth0", ip(v4), true},
          {"eth0", ip(v6), true}};
}

}  // namespace

TEST_SUITE("unit") {
  TEST_CASE("the default route's addresses are posted first, and a shared bridge is never dialed") {
    const auto posted = addresses_to_advertise(machine("10.0.0.1", "fd00::1"), 7);
    CHECK(posted == std::vector{ip("10.0.0.1", 7), ip("fd00::1", 7), ip("172.17.0.1", 7)});
    CHECK(addresses_to_dial(posted, machine("10.0.0.2", "fd00::2")) ==
          std::vector{ip("10.0.0.1", 7), ip("fd00::1", 7)});
  }

  TEST_CASE("an interface is chosen by name or by address, in the family that reaches the store") {
    const auto interfaces = machine("10.0.0.1", "fd00::1");
    const auto choose = [&](const char* word, os::Endpoint address) {
      const auto fault = choose_interface({"TUTTI_INTERFACE", word}, interfaces, address);
      return fault ? fault->text : address.host();
    };
    CHECK(choose(" eth0\n", os::loopback) == "10.0.0.1");
    CHECK(choose("eth0", os::loopback_v6) == "fd00::1");
    CHECK(choose("172.17.0.1", os::loopback_v6) == "172.17.0.1");
    CHECK_HAS(choose("ib0", os::loopback),
              "is \"ib0\"; give a name or an address of this machine's: docker0 172");
  }

  TEST_CASE("the longest posting fits its limit, and no cut-off copy is taken for one") {
    const std::vector<os::Interface> many(100, {"eth0", ip("fd00::1")});
    const std::string bytes = write_advertisement(
        {.token = 5, .from_outside = addresses_to_advertise(many, 7), .secret = make_nonce()});
    CHECK(bytes.size() <= StoreAdvertisement::max_bytes);
    CHECK(read_advertisement(bytes).value_or(StoreAdvertisement{}).token == 5);
    CHECK(read_advertisement(bytes).value_or(StoreAdvertisement{}).secret.size() == 32);
    // That is all that release 0.1 posts.
    const std::size_t without_secret = bytes.size() - encode(make_nonce()).size();
    for (std::size_t size = 0; size < bytes.size(); ++size)
      CHECK(read_advertisement(bytes.substr(0, size)).has_value() == (size == without_secret));
  }

  TEST_CASE("a derived key is RFC 4231's HMAC-SHA256") {
    const std::string key = Secret("Jefe").derive_key("what do ya want for nothing?");
    CHECK((key.size() == 32 && key.starts_with("\x5b\xdc\xc1\x46") &&
           key.ends_with("\x64\xec\x38\x43")));
  }
}

}  // namespace test
