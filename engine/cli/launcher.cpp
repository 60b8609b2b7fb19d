#include "cli/launcher.hpp"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>

#include "cli/process.hpp"
#include "cli/supervisor.hpp"

namespace tutti::cli {

namespace {

/// Stops this process, as SIGTSTP does by default. Returns once it is continued.
void stop_as_by_default() {
  sigset_t stop;
  ::sigemptyset(&stop);
  ::sigaddset(&stop, SIGTSTP);
  std::raise(SIGTSTP);
  ::pthread_sigmask(SIG_UNBLOCK, &stop, nullptr);
  ::pthread_sigmask(SIG_BLOCK, &stop, nullptr);
}

}  // namespace

int launch(const LaunchOptions& plan) {
  const sigset_t signals = watched_signals();
  ::pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  tidy_inheritance();
  ::prctl(PR_SET_CHILD_SUBREAPER, 1);
  Pipe lifeline = make_pipe();
  std::fflush(nullptr);

  const pid_t supervisor = checked(::fork(), "fork");
  if (supervisor == 0) {
    lifeline.write.reset();
    // Out of the terminal's process group, so that Ctrl-C arrives once, through the parent.
    ::setpgid(0, 0);
    ::prctl(PR_SET_CHILD_SUBREAPER, 1);
    std::signal(SIGPIPE, SIG_IGN);
    std::signal(SIGTTOU, SIG_IGN);
    return Supervisor(plan).run(lifeline.read.get());
  }

  for (;;) {
    int status = 0;
    const int number = ::sigwaitinfo(&signals, nullptr);
    if (number > 0 && number != SIGCHLD) ::kill(supervisor, number);
    if (number == SIGTSTP) {
      stop_as_by_default();
      ::kill(supervisor, SIGCONT);  // In an orphaned process group, the stop is ignored.
    }
    if (::waitpid(supervisor, &status, WNOHANG) == supervisor) {
      kill_descendants();
      return exit_code(status);
    }
  }
}

}  // namespace tutti::cli
