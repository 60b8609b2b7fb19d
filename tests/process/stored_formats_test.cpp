// What earlier releases stored. The samples' model is opened in service_test.cpp.

#include <nlohmann/json.hpp>

#include "support/checks.hpp"
#include "support/command.hpp"
#include "support/folder.hpp"
#include "trace/json.hpp"

namespace test {
namespace {

/// Each value by its path, such as "/groups/0/name".
nlohmann::json values_of(const std::string& text) { return nlohmann::json::parse(text).flatten(); }

}  // namespace

TEST_SUITE("process") {
  TEST_CASE("a stored dump opens whole") {
    for (const std::string name : {"dump-version-1.json", "dump-version-1-death.json"}) {
      const std::string stored = read_file(TUTTI_TEST_FILES "/" + name);
      const auto read = tutti::trace::read_dump(stored);
      REQUIRE(std::holds_alternative<tutti::trace::Snapshot>(read));
      const auto kept = values_of(tutti::trace::write_dump(std::get<tutti::trace::Snapshot>(read)));
      const auto values = values_of(stored);
      for (const auto& value : values.items()) {
        CAPTURE(value.key());
        CHECK((value.key() == "/version" || kept.at(value.key()) == value.value()));
      }
    }
  }
}

TEST_SUITE("programs") {
  TEST_CASE("the command of a stored benchmark still writes each of its keys") {
    const Folder folder;
    for (const std::string name : {"bench-version-1-host.json", "bench-figures-version-1.json"}) {
      const auto stored = values_of(read_file(TUTTI_TEST_FILES "/" + name));
      const std::string command = stored.at("/command");
      Command again({"sh", "-c", R"(cd "$0" && PATH="$1:$PATH" && )" + command, folder.path(),
                     std::filesystem::path(program("tutti-bench")).parent_path()});
      REQUIRE(again.finish() == 0);
      const auto now = values_of(read_file(folder.path() + "/results.json"));
      for (const auto& value : stored.items()) {
        CAPTURE(value.key());
        CHECK(std::string(now.at(value.key()).type_name()) == value.value().type_name());
      }
    }
  }
}

}  // namespace test
