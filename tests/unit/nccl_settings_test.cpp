#include <map>

#include "nccl/settings.hpp"
#include "support/checks.hpp"
#include "support/folder.hpp"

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
}

}  // namespace test
