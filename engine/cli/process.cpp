#include "cli/process.hpp"

#include <fcntl.h>
#include <pty.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <optional>
#include <sstream>
#include <stdexcept>
#include <thread>

#include "core/util/text.hpp"
#include "nccl/driver/driver.hpp"
#include "os/files.hpp"
#include "os/machine.hpp"
#include "os/unique_fd.hpp"

namespace tutti::cli {
namespace {

std::optional<std::size_t> inherited_descriptor_limit;

[[noreturn]] void exec_program(const std::vector<std::string>& command, const Variables& variables,
                               const File& errors) {
  sigset_t none;
  ::sigemptyset(&none);
  for (const int number : {SIGPIPE, SIGTTOU, SIGINT, SIGTERM}) std::signal(number, SIG_DFL);
  ::pthread_sigmask(SIG_SETMASK, &none, nullptr);
  set_variables(variables);
  if (rlimit limit{}; inherited_descriptor_limit && ::getrlimit(RLIMIT_NOFILE, &limit) == 0) {
    limit.rlim_cur = *inherited_descriptor_limit;
    ::setrlimit(RLIMIT_NOFILE, &limit);
  }
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (const std::string& word : command) arguments.push_back(const_cast<char*>(word.c_str()));
  arguments.push_back(nullptr);
  ::execvp(arguments.front(), arguments.data());
  const int error = errno;
  std::ignore = ::write(errors.get(), &error, sizeof error);
  std::_Exit(127);
}

std::vector<pid_t> children() {
  std::vector<pid_t> found;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator("/proc", ignored)) {
    // "pid (name) state parent ...", where the name may hold anything.
    const std::string stat = os::read_system_file(entry.path() / "stat");
    pid_t pid = 0;
    pid_t parent = 0;
    char state = 0;
    std::istringstream(stat) >> pid;
    std::istringstream(stat.substr(stat.rfind(')') + 1)) >> state >> parent;
    if (pid > 0 && parent == ::getpid()) found.push_back(pid);
  }
  return found;
}

/// Prefers a pseudo-terminal, since a program buffers what it writes to a pipe and loses that if it
/// crashes. Falls back to a pipe if no pseudo-terminal is available.
Pipe make_output(int stream, Terminals terminals) {
  termios modes{};
  if (terminals == Terminals::none || ::tcgetattr(stream, &modes) != 0) return make_pipe();
  modes.c_oflag &= ~static_cast<tcflag_t>(OPOST);  // The real terminal does that.
  int master = -1;
  int slave = -1;
  if (::openpty(&master, &slave, nullptr, &modes, nullptr) != 0) return make_pipe();
  for (const int end : {master, slave}) ::fcntl(end, F_SETFD, FD_CLOEXEC);
  copy_window_size(stream, master);
  return {File(master), File(slave)};
}

}  // namespace

void copy_window_size(int from, int to) {
  if (winsize size{}; ::ioctl(from, TIOCGWINSZ, &size) == 0) ::ioctl(to, TIOCSWINSZ, &size);
}

void File::reset() noexcept {
  if (number_ >= 0) ::close(std::exchange(number_, -1));
}

int checked(int result, const char* what) {
  if (result < 0) throw std::runtime_error(core::format("{}: {}", what, os::describe_errno(errno)));
  return result;
}

Pipe make_pipe() {
  std::array<int, 2> ends{};
  checked(::pipe2(ends.data(), O_CLOEXEC), "pipe");
  return {File(ends[0]), File(ends[1])};
}

void tidy_inheritance() {
  int spare = STDIN_FILENO;
  while (spare >= 0 && spare <= STDERR_FILENO) spare = ::open("/dev/null", O_RDWR);
  const File surplus(spare);
  std::signal(SIGCHLD, SIG_DFL);
}

sigset_t watched_signals() {
  sigset_t signals;
  ::sigemptyset(&signals);
  for (const int number :
       {SIGCHLD, SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGTSTP, SIGCONT, SIGWINCH}) {
    // Under nohup, a hang-up stays ignored, and so does a stop where there is no job control.
    struct sigaction action{};
    ::sigaction(number, nullptr, &action);
    if ((number != SIGHUP && number != SIGTSTP) || action.sa_handler != SIG_IGN)
      ::sigaddset(&signals, number);
  }
  return signals;
}

void set_variables(const Variables& variables) {
  for (const auto& [name, value] : variables) {
    ::setenv(name.c_str(), value.c_str(), 1);  // NOLINT(concurrency-mt-unsafe): the only thread
  }
}

Child spawn(const std::vector<std::string>& command, const Variables& variables, bool with_input,
            Terminals terminals) {
  Pipe out = make_output(STDOUT_FILENO, terminals);
  Pipe err = make_output(STDERR_FILENO, terminals);
  Pipe errors = make_pipe();
  const pid_t parent = ::getpid();
  const pid_t pid = checked(::fork(), "fork");
  if (pid == 0) {
    ::setpgid(0, 0);
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (::getppid() != parent) std::_Exit(1);
    const File nothing(::open("/dev/null", O_RDONLY | O_CLOEXEC));
    if (!with_input && nothing.get() >= 0) ::dup2(nothing.get(), STDIN_FILENO);
    ::dup2(out.write.get(), STDOUT_FILENO);
    ::dup2(err.write.get(), STDERR_FILENO);
    exec_program(command, variables, errors.write);
  }
  errors.write.reset();
  Child child{pid, std::move(out.read), std::move(err.read)};
  std::ignore = ::read(errors.read.get(), &child.exec_error, sizeof child.exec_error);
  for (const File* file : {&child.out, &child.err}) ::fcntl(file->get(), F_SETFL, O_NONBLOCK);
  return child;
}

void raise_descriptor_limit() {
  if (!inherited_descriptor_limit) inherited_descriptor_limit = os::raise_descriptor_limit();
}

int count_gpus() {
  const pid_t pid = checked(::fork(), "fork");
  if (pid == 0) {
    const auto driver = nccl::system_driver();
    std::_Exit(driver && driver->load().empty() ? std::min(driver->device_count(), 255) : 0);
  }
  int status = 0;
  ::waitpid(pid, &status, 0);
  return WIFEXITED(status) ? WEXITSTATUS(status) : 0;
}

int exit_code(int status) {
  return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

std::string signal_name(int number) {
  const char* const name = ::sigabbrev_np(number);
  return name == nullptr ? core::format("signal {}", number) : core::format("SIG{}", name);
}

void kill_descendants() {
  // A process in an uninterruptible wait dies when that ends; the launcher does not stay for it.
  const auto until = core::Clock::now() + std::chrono::seconds(10);
  while (core::Clock::now() < until) {
    const pid_t reaped = ::waitpid(-1, nullptr, WNOHANG);
    if (reaped < 0) return;
    if (reaped > 0) continue;
    for (const pid_t pid : children()) ::kill(pid, SIGKILL);
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
}

}  // namespace tutti::cli
