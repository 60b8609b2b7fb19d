#pragma once

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>

namespace test {

inline std::string read_file(const std::string& path) {
  std::ostringstream whole;
  whole << std::ifstream(path).rdbuf();
  return whole.str();
}

/// A new, empty folder, for as long as this lives.
class Folder {
 public:
  Folder() {
    if (::mkdtemp(path_.data()) == nullptr) std::abort();
  }
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;
  ~Folder() {  // NOLINT(bugprone-exception-escape): only a failed allocation throws
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  [[nodiscard]] const std::string& path() const { return path_; }
  /// The file whose name starts so, or nothing.
  [[nodiscard]] std::string find(std::string_view start) const {
    for (const auto& file : std::filesystem::directory_iterator(path_)) {
      if (file.path().filename().string().starts_with(start) && file.path().extension() == ".json")
        return file.path();
    }
    return {};
  }

 private:
  std::string path_ = std::filesystem::temp_directory_path() / "tutti-test-XXXXXX";
};

}  // namespace test
