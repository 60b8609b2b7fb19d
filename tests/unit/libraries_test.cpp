#include "nccl/driver/libraries.hpp"

#include <dlfcn.h>

#include "nccl/driver/encryption.hpp"
#include "support/checks.hpp"

namespace test {
namespace {

std::string open_nccl(const std::string& version, tutti::nccl::Libraries& found) {
  const std::string path = TUTTI_TEST_LIBRARIES "/libnccl_" + version + ".so";
  void* const library = ::dlopen(path.c_str(), RTLD_NOW);
  REQUIRE(library != nullptr);
  return tutti::nccl::find_nccl(library, found);
}

}  // namespace

TEST_SUITE("unit") {
  TEST_CASE("an NCCL before 2.27 is refused, with its version and its path") {
    tutti::nccl::Libraries found;
    CHECK_HAS(open_nccl("22605", found), "NCCL 2.26.5 at " TUTTI_TEST_LIBRARIES);
    CHECK_HAS(open_nccl("22605", found), "too old; put 2.27 or newer first");
    CHECK_HAS(open_nccl("2708", found), "NCCL 2.7.8 at");
    CHECK_HAS(tutti::nccl::find_nccl(::dlopen("libm.so.6", RTLD_NOW), found), "too old");
  }

  TEST_CASE("a later one is taken, with encryption if it has that") {
    tutti::nccl::Libraries found;
    CHECK(open_nccl("22703", found).empty());
    CHECK(found.set_encryption == nullptr);
    CHECK(open_nccl("23207", found).empty());
    CHECK(found.set_encryption != nullptr);
  }

  TEST_CASE("NCCL keeps a key only if it has TLS and no other user") {
    static bool has_tls = false;
    static std::string key;
    tutti::nccl::Libraries api;
    CHECK(!encrypt_sockets(api, "a key"));
    api.set_encryption = [](const void* config) {
      const char* const given = static_cast<const char* const*>(config)[3];
      key = given != nullptr ? given : "";
      return ncclSuccess;
    };
    api.ncclGetUniqueId = [](ncclUniqueId*) { return ncclSuccess; };
    api.ncclCommInitRankConfig = [](ncclComm_t*, int, ncclUniqueId, int, ncclConfig_t*) {
      return has_tls || key.empty() ? ncclSuccess : ncclInvalidUsage;
    };
    CHECK((!encrypt_sockets(api, "a key") && key.empty()));
    has_tls = api.program_has_nccl = true;
    CHECK((!encrypt_sockets(api, "a key") && key.empty()));
    api.program_has_nccl = false;
    CHECK((encrypt_sockets(api, "a key") && key == "a key"));
  }
}

}  // namespace test
