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

/// Undoes what a parent may have left: closed standard streams, whose numbers the next pipe would
/// take, and an ignored SIGCHLD, with which no child's status can be had.
void tidy_inheritance();

/// SIGCHLD, and the signals that are passed on to the ranks.
sigset_t watched_signals();

using Variables = std::map<std::string, std::string>;
/// For a process with one thread.
void set_variables(const Variables& variables);

struct Child {
  pid_t pid = 0;
  File out;
  File err;
  int exec_error = 0;  ///< An `errno`, if the program could not be started.
};

/// Whether an output stream of a child is a terminal where this process's is one.
enum class Terminals : bool { none, as_here };

/// Starts a program as the leader of a new process group. It dies if this process does.
Child spawn(const std::vector<std::string>& command, const Variables& variables, bool with_input,
            Terminals terminals = Terminals::none);

/// To the hard limit. Programs that it spawns get the old one.
void raise_descriptor_limit();

/// Asks in a child process, so that this one loads no driver.
int count_gpus();

/// As a shell gives it: 128 plus the number of a fatal signal.
int exit_code(int status);
std::string signal_name(int number);

/// Kills and reaps until this process has no children. A subreaper inherits all descendants that
/// way.
void kill_descendants();

}  // namespace tutti::cli
