#include "cli/supervisor.hpp"

#include <poll.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>

#include "cli/address.hpp"
#include "cli/gpu_sharing.hpp"
#include "cli/remote_store.hpp"
#include "control/launch/exit_codes.hpp"
#include "control/launch/launcher_env.hpp"
#include "trace/dump_files.hpp"

namespace tutti::cli {
namespace {

using namespace std::chrono_literals;
using core::Clock;

/// After a failure, how long the other ranks get to notice it and exit by themselves.
constexpr core::Duration time_to_notice = 2s;

/// After a signal, how long the reader of the output gets to take the rest.
constexpr core::Duration last_flush = 1s;

bool is_same_file(int one, int other) {
  struct stat first{};
  struct stat second{};
  return ::fstat(one, &first) == 0 && ::fstat(other, &second) == 0 &&
         first.st_dev == second.st_dev && first.st_ino == second.st_ino;
}

}  // namespace

Supervisor::Supervisor(LaunchOptions plan) : plan_(std::move(plan)) {
  writers_.emplace_back(STDOUT_FILENO);
  if (!is_same_file(STDOUT_FILENO, STDERR_FILENO)) writers_.emplace_back(STDERR_FILENO);
}

void Supervisor::say(const std::string& message) {
  writers_.back().write(this, "tutti run: ", core::printable(message) + "\n");
}

int Supervisor::start_ranks() {
  raise_descriptor_limit();
  locator_ = plan_.rendezvous.empty()
                 ? control::StoreLocator{.host = os::usable_loopback().host(), .port = plan_.port}
                 : parse_address(plan_.rendezvous, "--rendezvous");
  // Launchers on several machines have no safe way to agree on a new secret.
  secret_ = read_secret(plan_.machines == 1 ? Default::none : Default::users_own);
  has_made_secret_ = !secret_;
  if (has_made_secret_) secret_ = control::Secret(control::make_nonce());

  const int gpus = plan_.ranks > 1 ? count_gpus() : 0;
  sharing_ = gpus > 0 && plan_.ranks > gpus;
  if (sharing_) {
    say(core::format("{} ranks share {}{}, so results are right but GPU timings are not",
                     plan_.ranks, gpus, gpus == 1 ? " GPU" : " GPUs"));
  }
  // The socket is kept, so no other job can take the port.
  control::StoreSocket socket = plan_.machine == 0 ? open_store(locator_) : control::StoreSocket();
  if (socket.listener) locator_.port = os::local_endpoint(socket.listener).port;
  for (int rank = first_rank(); rank < first_rank() + plan_.ranks; ++rank) {
    const int failure = start_rank(rank);
    if (failure == 0) continue;
    close_rendezvous({Errc::peer_died, core::format("rank {} could not be started", rank), {rank}});
    return failure;
  }
  if (socket.listener) store_.emplace(std::move(socket), secret_);
  return 0;
}

int Supervisor::start_rank(int rank) {
  Variables variables{{"RANK", core::format("{}", rank)},
                      {"WORLD_SIZE", core::format("{}", plan_.machines * plan_.ranks)},
                      {"LOCAL_RANK", core::format("{}", rank - first_rank())},
                      {"LOCAL_WORLD_SIZE", core::format("{}", plan_.ranks)},
                      {"MASTER_ADDR", locator_.host},
                      {"MASTER_PORT", core::format("{}", locator_.port)},
                      {control::hosted_store_variable, core::format("{}", locator_.port)}};
  // Variables left by an outer launcher or the user's shell must not override those above.
  if (os::read_variable("TUTTI_ADDRESS") != nullptr) variables["TUTTI_ADDRESS"] = locator_.host;
  variables[control::store_secret_variable] = has_made_secret_ ? secret_.reveal() : "";
  if (sharing_) variables.merge(gpu_sharing_variables(rank, locator_.port));
  // A process outside the terminal's group would be stopped if it read from the terminal.
  Child child =
      spawn(plan_.command, variables, rank == 0 && ::isatty(STDIN_FILENO) == 0, Terminals::as_here);
  if (child.exec_error != 0) {
    say(core::format("cannot run '{}': {}; give the path of an executable, such as ./program",
                     plan_.command.front(), os::describe_errno(child.exec_error)));
    return child.exec_error == ENOENT ? 127 : 126;
  }
  const std::string tag = plan_.tags ? core::format("[{}] ", rank) : "";
  ranks_.push_back({rank,
                    child.pid,
                    {std::move(child.out), writers_.front(), tag},
                    {std::move(child.err), writers_.back(), tag}});
  return 0;
}

int Supervisor::run(int lifeline) {
  const sigset_t watched = watched_signals();
  const File signals(checked(::signalfd(-1, &watched, SFD_NONBLOCK | SFD_CLOEXEC), "signalfd"));
  const int start_failure = start_ranks();
  bool wanted = start_failure == 0;
  while (wanted && exits_.size() < ranks_.size()) wanted = wait_and_act(signals, lifeline);

  kill_descendants();
  const std::uint64_t job = store_ ? store_->last_job() : 0;
  store_.reset();
  if (!wanted && start_failure == 0) return 0;
  for (Rank& rank : ranks_) {
    rank.out.finish();
    rank.err.finish();
  }
  flush_output(signals, lifeline);
  if (start_failure != 0) return start_failure;
  const Summary summary = summarize(exits_, first_signal_, plan_.keep_going);
  if (const std::string dumps = trace::find_dumps({job}); !summary.text.empty() && !dumps.empty()) {
    say(core::format("to see what each rank was doing, run: tutti trace {}", dumps));
  }
  if (!summary.text.empty()) say(summary.text);
  flush_output(signals, lifeline);
  return summary.code == 0 && has_lost_output_ ? control::exit_failed : summary.code;
}

void Supervisor::flush_output(const File& signals, int lifeline) {
  kill_at_ = core::never;
  for (core::TimePoint limit = core::never; Clock::now() < limit;) {
    // Check again after `check_writers`, which queues a message if a write has just failed.
    const auto is_flushed = [&] {
      return std::ranges::all_of(writers_, &OutputWriter::is_flushed);
    };
    const bool was_flushed = is_flushed();
    check_writers();
    if (was_flushed && is_flushed()) return;
    if (first_signal_ != 0) kill_at_ = limit = std::min(limit, Clock::now() + last_flush);
    if (!wait_and_act(signals, lifeline)) return;
  }
}

void Supervisor::check_writers() {
  for (const OutputWriter& writer : writers_) {
    const int error = writer.error();
    if (error == EPIPE && !stopping_) {
      first_signal_ = SIGPIPE;
      stop_ranks(SIGTERM);
    } else if (error != 0 && error != EPIPE && !std::exchange(has_lost_output_, true)) {
      say(core::format("cannot write to standard {}: {}; the ranks' output is lost from here on",
                       writer.target() == STDOUT_FILENO ? "output" : "error",
                       os::describe_errno(error)));
    }
  }
}

bool Supervisor::wait_and_act(const File& signals, int lifeline) {
  std::vector<TaggedOutput*> outputs;
  for (Rank& rank : ranks_) outputs.insert(outputs.end(), {&rank.out, &rank.err});
  std::vector<pollfd> watched;
  core::TimePoint due = std::min(stop_at_, kill_at_);
  for (const TaggedOutput* output : outputs) {
    watched.push_back({output->descriptor(), POLLIN, 0});
    due = std::min(due, output->due());
  }
  for (const OutputWriter& writer : writers_) watched.push_back({writer.progress(), POLLIN, 0});
  watched.insert(watched.end(), {{signals.get(), POLLIN, 0}, {lifeline, POLLIN, 0}});
  const auto pause = std::chrono::ceil<std::chrono::milliseconds>(due - Clock::now());
  ::poll(watched.data(), watched.size(), static_cast<int>(std::clamp(pause, 0ms, 60000ms).count()));
  if (watched.back().revents != 0) return false;

  for (const OutputWriter& writer : writers_) writer.acknowledge();
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (watched[i].revents != 0) outputs[i]->pump();
    if (Clock::now() >= outputs[i]->due()) outputs[i]->show_unfinished();
  }
  check_writers();
  signalfd_siginfo info{};
  while (::read(signals.get(), &info, sizeof info) > 0) on_signal(static_cast<int>(info.ssi_signo));
  if (Clock::now() >= stop_at_) stop_ranks(SIGTERM);
  if (Clock::now() >= kill_at_) {
    kill_at_ = core::never;
    send(SIGKILL);
  }
  return true;
}

void Supervisor::on_signal(int number) {
  if (number == SIGCHLD) return reap();
  if (number == SIGCONT && !std::exchange(suspended_, false)) return;
  if (number == SIGTSTP) suspended_ = true;
  if (number == SIGWINCH) {
    for (const Rank& rank : ranks_) {
      rank.out.resize();
      rank.err.resize();
    }
  }
  if (number != SIGINT && number != SIGTERM && number != SIGHUP && number != SIGQUIT)
    return send(number);
  if (first_signal_ == 0) first_signal_ = number;
  stop_ranks(number);
}

void Supervisor::reap() {
  int status = 0;
  for (pid_t pid = 0; (pid = ::waitpid(-1, &status, WNOHANG | WUNTRACED | WCONTINUED)) > 0;) {
    const auto rank = std::ranges::find(ranks_, pid, &Rank::pid);
    if (rank == ranks_.end()) continue;
    rank->frozen = WIFSTOPPED(status);
    if (WIFSTOPPED(status) || WIFCONTINUED(status)) continue;
    rank->pid = 0;
    rank->out.finish();
    rank->err.finish();
    on_exit(exits_.emplace_back(RankExit{rank->number, status, stopping_, rank->err.last_line()}));
  }
  // If only frozen ranks remain, the job has continued without them and nothing else would end
  // them.
  const auto runs = [](const Rank& rank) { return rank.pid != 0 && !rank.frozen; };
  if (plan_.keep_going && !stopping_ && !suspended_ && !exits_.empty() &&
      std::ranges::none_of(ranks_, runs)) {
    stop_ranks(SIGTERM);
  }
}

void Supervisor::on_exit(const RankExit& exit) {
  const core::ErrorInfo cause{exit.status == 0 ? Errc::peer_left : Errc::peer_died,
                              core::format("rank {} {}", exit.rank, describe(exit)),
                              {exit.rank}};
  const bool goes_on = plan_.keep_going && !stopping_;
  if (exit.status == 0) {
    plan_.respawns = 0;
  } else if (goes_on) {
    const bool replaces = plan_.respawns > 0;
    say(cause.text + (replaces ? "; starting a replacement" : "; the others go on"));
    if (replaces) --plan_.respawns;
    if (replaces && start_rank(exit.rank) == 0) return;
  } else if (!stopping_) {
    stop_at_ = std::min(stop_at_, Clock::now() + time_to_notice);
  }
  // No rendezvous can complete from now on. A store on another machine is told only if this rank
  // failed by itself, since otherwise that store may already belong to the job's next attempt.
  const bool is_own_failure =
      exit.status != 0 && !exit.signalled && exit_code(exit.status) != control::exit_peer_failed;
  if (!goes_on && (store_ || is_own_failure)) return close_rendezvous(cause);
  if (store_)
    store_->use([cause](control::RendezvousServer& store) { store.close_when_idle(cause); });
}

void Supervisor::close_rendezvous(const core::ErrorInfo& cause) {
  if (store_) store_->use([cause](control::RendezvousServer& store) { store.close_with(cause); });
  if (plan_.machine != 0 && !std::exchange(has_told_store_, true)) {
    close_remote_store(locator_, secret_, cause);
  }
}

// A second request shortens the grace period to the time that an abort needs.
void Supervisor::stop_ranks(int signal) {
  const core::Duration grace =
      stopping_ ? std::min<core::Duration>(plan_.grace, 1500ms) : plan_.grace;
  stopping_ = true;
  stop_at_ = core::never;
  kill_at_ = std::min(kill_at_, Clock::now() + grace);
  send(signal);
  send(SIGCONT);
}

void Supervisor::send(int signal) const {
  for (const Rank& rank : ranks_) {
    if (rank.pid != 0 && ::kill(-rank.pid, signal) != 0) ::kill(rank.pid, signal);
  }
}

}  // namespace tutti::cli
