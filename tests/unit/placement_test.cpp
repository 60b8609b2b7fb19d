#include "control/placement.hpp"

#include <map>

#include "support/checks.hpp"

namespace test {
namespace {

using tutti::control::Placement;
using Variables = std::map<std::string, std::string>;

auto find(const Variables& variables, const tutti::JoinOptions& options = {}) {
  return tutti::control::find_placement(options, [&](const char* name) {
    const auto found = variables.find(name);
    return found == variables.end() ? nullptr : found->second.c_str();
  });
}

Variables launched(Variables changes = {}) {
  changes.merge(Variables{
      {"RANK", "1"}, {"WORLD_SIZE", "4"}, {"MASTER_ADDR", "node1"}, {"MASTER_PORT", "29500"}});
  return changes;
}

std::string refusal(const Variables& variables, const tutti::JoinOptions& options = {}) {
  const auto cause = std::get<tutti::core::Cause>(find(variables, options));
  CHECK(cause.code == Errc::invalid_argument);
  return cause.text;
}

}  // namespace

TEST_SUITE("unit") {
  TEST_CASE("with nothing set, a process is a world of one") {
    CHECK(std::get<Placement>(find({})).size == 1);
    CHECK(std::get<Placement>(find({{"WORLD_SIZE", "1"}})).size == 1);
    CHECK(std::get<Placement>(find(launched(), {.size = 1})).rank == 0);
  }

  TEST_CASE("the transport comes from its option, or from its variable in any spelling") {
    using enum tutti::HostTransport;
    const auto transport = [](const char* value, const tutti::JoinOptions& options = {}) {
      return std::get<Placement>(find(launched({{"TUTTI_TRANSPORT", value}}), options)).transport;
    };
    CHECK(transport(" TCP\r\n") == tcp);
    CHECK(transport("Shm") == shm);
    CHECK((transport("auto") == automatic && transport("") == automatic));
    CHECK(transport("tcp", {.transport = automatic}) == automatic);
    CHECK_HAS(refusal({{"TUTTI_TRANSPORT", "ib"}}),
              "TUTTI_TRANSPORT is \"ib\"; give auto, shm or tcp");
  }

  TEST_CASE("variables may carry blanks, and options beat them") {
    const auto place = std::get<Placement>(
        find(launched({{"RANK", " 3\r\n"}, {"LOCAL_RANK", "01"}, {"MASTER_ADDR", "\tn2 "}})));
    CHECK((place.rank == 3 && place.size == 4 && place.local_rank == 1 && place.host == "n2" &&
           place.port == 29500));
    const auto own = std::get<Placement>(
        find(launched({{"MASTER_PORT", "junk"}}), {.rank = 0, .size = 2, .address = "[::1]:7"}));
    CHECK(
        (own.rank == 0 && own.size == 2 && own.host == "::1" && own.port == 7 && own.hosts_store));
    CHECK(std::get<Placement>(find(launched({{"MASTER_ADDR", "::1"}}))).host == "::1");
  }

  TEST_CASE("rank 0 hosts the store unless the launcher does, on that port") {
    CHECK(!std::get<Placement>(find(launched({{"RANK", "0"}, {"TUTTI_STORE_PORT", "29500"}})))
               .hosts_store);
    CHECK(std::get<Placement>(find(launched({{"RANK", "0"}, {"TUTTI_STORE_PORT", "29501"}})))
              .hosts_store);
  }

  TEST_CASE("a malformed variable is refused with its name and value") {
    for (const std::string port : {"", "12x", "70000", "0", "-1", "1.5", "99999999999999999999"}) {
      CHECK_HAS(refusal(launched({{"MASTER_PORT", port}})),
                "MASTER_PORT is \"" + port + "\"; give a whole number");
    }
    CHECK_HAS(refusal(launched({{"MASTER_PORT", "tcp://127.0.0.1:1234"}})), "Kubernetes");
    CHECK_HAS(refusal(launched({{"RANK", "4"}})), "RANK is \"4\"; give a whole number from 0 to 3");
    CHECK_HAS(refusal(launched({{"WORLD_SIZE", "0"}})), "WORLD_SIZE is \"0\"");
    CHECK_HAS(refusal(launched({{"LOCAL_RANK", "gpu0"}})), "LOCAL_RANK is \"gpu0\"");
    for (const std::string host : {"", "a b", "tcp://node1", "tcp://node1:5", "[::1", "[::1]x"}) {
      CHECK_HAS(refusal(launched({{"MASTER_ADDR", host}})), "MASTER_ADDR is \"" + host + "\"");
    }
    CHECK_HAS(refusal({{"RANK", "0"}}), "set WORLD_SIZE");
    CHECK_HAS(refusal({{"WORLD_SIZE", "2"}}), "set RANK");
    CHECK_HAS(refusal({}, {.rank = 0, .size = 2}), "MASTER_ADDR is not set");
    CHECK_HAS(refusal({}, {.rank = 0, .size = 2, .address = "a:b"}),
              "the port in JoinOptions::address is \"b\"");
  }
}

}  // namespace test
