#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "cli/process.hpp"

namespace test {

/// The path of a program that lies beside this one.
std::string program(std::string_view name);

/// A child process with its output. It is killed if it outlives this.
class Command {
 public:
  explicit Command(const std::vector<std::string>& words,
                   const tutti::cli::Variables& variables = {});
  Command(const Command&) = delete;
  Command& operator=(const Command&) = delete;
  ~Command();

  [[nodiscard]] pid_t pid() const { return child_.pid; }
  void signal(int number) const;
  /// Whether `words` appear `times` times in its output before it ends.
  bool await_output(std::string_view words, int times = 1);
  /// Its exit code as a shell gives it, or -1 if it takes too long.
  int finish();

  /// Standard output and error together, as far as they have been read.
  [[nodiscard]] const std::string& output() const { return output_; }
  [[nodiscard]] int count(std::string_view words) const;
  [[nodiscard]] std::string last_line() const;

 private:
  bool read_some();

  tutti::cli::Child child_;
  std::string output_;
  int code_ = -1;
};

}  // namespace test
