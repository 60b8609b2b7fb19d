#pragma once

#include <sys/types.h>

#include <csignal>
#include <map>
#include <string>
#include <utility>
#include <vector>

namespace tutti::cli {

/// Owns a descriptor. Unlike an os::UniqueFd, it stays open in a forked child.
class File {
 public:
  explicit File(int number = -1) noexcept : number_(number) {}
  File(File&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  File& operator=(File&&) = delete;
  ~File() { reset(); }

  [[nodiscard]] int get() const noexcept { return number_; }
  void reset() noexcept;

 private:
  int number_;
};

struct Pipe {
  File read;
  File write;
};
Pipe make_pipe();
void copy_window_size(int from, int to);

/// Returns `result`, or throws with `errno` if it is negative.
int checked(int result, const char* what);

/// Repairs inherited state. Closed standard streams are reopened, since the next pipe would take
/// their numbers. An ignored SIGCHLD is reset, since it would discard the children's exit statuses.
void tidy_inheritance();

/// SIGCHLD, and the signals that are passed on to the ranks.
sigset_t watched_signals();

using Variables = std::map<std::string, std::string>;
/// Call this only in a single-threaded process.
void set_variables(const Variables& variables);

struct Child {
  pid_t pid = 0;
  File out;
  File err;
  int exec_error = 0;  ///< An `errno`, if the program could not be started.
};

/// With `as_here`, a child's output stream is a terminal if this process's is one.
enum class Terminals : bool { none, as_here };

/// Starts a program as the leader of a new process group. It dies if this process does.
Child spawn(const std::vector<std::string>& command, const Variables& variables, bool with_input,
            Terminals terminals = Terminals::none);

/// Raises the limit on descriptors to the hard limit. Spawned programs get the original limit.
void raise_descriptor_limit();

/// Counts in a child process, so that this one does not load the CUDA driver.
int count_gpus();

/// Converts a wait status to an exit code as a shell does: a fatal signal gives 128 plus its
/// number.
int exit_code(int status);
std::string signal_name(int number);

/// Kills and reaps children until none is left. In a subreaper, that reaches all descendants.
void kill_descendants();

}  // namespace tutti::cli
