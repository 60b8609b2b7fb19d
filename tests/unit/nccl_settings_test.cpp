#include <map>

#include "nccl/driver/errors.hpp"
#include "nccl/driver/settings.hpp"
#include "nccl/driver/socket_interface.hpp"
#include "support/checks.hpp"
#include "support/folder.hpp"
#include "support/variable.hpp"

namespace test {

TEST_SUITE("unit") {
  TEST_CASE("NCCL's settings are found where NCCL looks") {
    static std::map<std::string, std::string> variables;
    const auto find = [](int version) {
      const auto read = [](const char* name) {
        return variables.contains(name) ? variables[name].c_str() : nullptr;
      };
      return tutti::nccl::find_setting("NCCL_FOR_A_TEST", version, read).value_or("unset");
    };
    const Folder home;
    std::ofstream(home.path() + "/.nccl.conf")
        << "#NCCL_FOR_A_TEST=no\nNCCL_FOR_A_TEST_2=no\nNCCL_FOR_A_TEST=home\nNCCL_FOR_A_TEST=no\n";
    std::ofstream(home.path() + "/other") << "NCCL_FOR_A_TEST=other";
    variables = {{"HOME", home.path()}, {"NCCL_CONF_FILE", ""}};
    CHECK(find(23003) == "home");
    CHECK(find(22907) == "unset");
    variables["NCCL_CONF_FILE"] = home.path() + "/other";
    CHECK(find(22907) == "other");
    variables["NCCL_FOR_A_TEST"] = "variable";
    CHECK(find(23003) == "variable");
  }

  TEST_CASE("NCCL's unsafe defaults are replaced, and the user's own settings are not") {
    using Settings = std::vector<std::string>;
    const auto chosen = [](int version, bool (*is_set)(const std::string&)) {
      const std::vector<const char*> settings = tutti::nccl::safe_settings(version, is_set);
      return Settings(settings.begin(), settings.end());
    };
    const auto nothing = [](const std::string&) { return false; };
    Settings all{"NCCL_GRAPH_REGISTER=0", "NCCL_P2P_PXN_LEVEL=0", "NCCL_RAS_ENABLE=0"};
    CHECK(chosen(23207, nothing) == all);
    CHECK(chosen(22809, [](const std::string& name) { return name.ends_with("IMPLICIT"); }) == all);
    CHECK(chosen(23007, [](const std::string& name) { return name.ends_with("GPU_ENABLE"); }) ==
          all);
    all.insert(all.end(), {"NCCL_LAUNCH_ORDER_IMPLICIT=1", "NCCL_LAUNCH_RACE_FATAL=0"});
    CHECK(chosen(22809, nothing) == all);
    CHECK(chosen(22809, [](const std::string& name) { return name != "NCCL_GRAPH_REGISTER"; }) ==
          Settings{"NCCL_GRAPH_REGISTER=0"});
  }

  TEST_CASE("NCCL is kept to loopback by a variable that no later child process inherits") {
    if (tutti::nccl::has_chosen_interface()) {
      MESSAGE("skipped: its interface has been set");
      return;
    }
    CHECK(tutti::nccl::confine_nccl(true).empty());
    CHECK(variable("NCCL_SOCKET_IFNAME") == "lo");
    tutti::nccl::restore_environment();
    CHECK(!tutti::nccl::has_chosen_interface());
    CHECK_HAS(tutti::nccl::confine_nccl(false), "set NCCL_SOCKET_IFNAME");
  }

  TEST_CASE("a system error of NCCL's is this rank's own if it tells of a shortage") {
    using tutti::nccl::is_own_system_error;
    CHECK(is_own_system_error("Call to socket failed: Too many open files"));
    CHECK(is_own_system_error("failed to extend /dev/shm/nccl-a, error: No space left on device"));
    CHECK(is_own_system_error("Failed to malloc 100 bytes"));
    CHECK(!is_own_system_error("connect to 10.0.0.2<41> failed : No route to host"));
    CHECK(!is_own_system_error(""));
  }
}

}  // namespace test
