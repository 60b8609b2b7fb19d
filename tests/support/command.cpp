#include "support/command.hpp"

#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <filesystem>

#include "support/checks.hpp"

namespace test {
namespace {

/// Long enough for training, and far below the timeouts that a hang would run into.
constexpr auto patience = 120s;

}  // namespace

std::string program(std::string_view name) {
  return std::filesystem::read_symlink("/proc/self/exe").replace_filename(name);
}

Command::Command(const std::vector<std::string>& words, const tutti::cli::Variables& variables)
    : child_(tutti::cli::spawn(words, variables, false)) {}

Command::~Command() {
  if (code_ >= 0) return;
  signal(SIGKILL);
  ::waitpid(child_.pid, nullptr, 0);
}

void Command::signal(int number) const { ::kill(child_.pid, number); }

/// False once the process has ended and its output has been read.
bool Command::read_some() {
  const bool ended_before = code_ >= 0;
  std::array pipes{pollfd{child_.out.get(), POLLIN, 0}, pollfd{child_.err.get(), POLLIN, 0}};
  ::poll(pipes.data(), pipes.size(), ended_before ? 0 : 10);
  for (tutti::cli::File* pipe : {&child_.out, &child_.err}) {
    std::array<char, 4096> buffer{};
    ssize_t moved = 0;
    while ((moved = ::read(pipe->get(), buffer.data(), buffer.size())) > 0) {
      output_.append(buffer.data(), static_cast<std::size_t>(moved));
    }
    if (moved == 0) pipe->reset();
  }
  if (int status = 0; !ended_before && ::waitpid(child_.pid, &status, WNOHANG) > 0)
    code_ = tutti::cli::exit_code(status);
  return !ended_before;
}

bool Command::await_output(std::string_view words, int times) {
  for (const auto end = Clock::now() + patience;
       count(words) < times && Clock::now() < end && read_some();) {
  }
  return count(words) >= times;
}

int Command::finish() {
  for (const auto end = Clock::now() + patience; Clock::now() < end && read_some();) {
  }
  return code_;
}

int Command::count(std::string_view words) const {
  int found = 0;
  for (std::size_t at = output_.find(words); at != std::string::npos;
       at = output_.find(words, at + 1))
    ++found;
  return found;
}

std::string Command::last_line() const {
  const std::string lines = output_.substr(0, output_.size() - 1);
  return lines.substr(lines.rfind('\n') + 1);
}

}  // namespace test
