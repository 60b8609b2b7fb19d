#include "nccl/libraries.hpp"

#include <dlfcn.h>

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

  TEST_CASE("a later one is taken, with revoke if it has that") {
    tutti::nccl::Libraries found;
    CHECK(open_nccl("22703", found).empty());
    CHECK(found.revoke == nullptr);
    CHECK(open_nccl("23207", found).empty());
    CHECK(found.revoke != nullptr);
  }
}

}  // namespace test
