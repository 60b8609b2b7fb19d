#include "os/thread.hpp"

#include <pthread.h>

#include <csignal>
#include <system_error>
#include <utility>

#include "core/util/error_info.hpp"

namespace tutti::os {
namespace {

/// A new thread starts with the signal mask of its creator.
class SignalsBlocked {
 public:
  SignalsBlocked() {
    sigset_t all;
    ::sigfillset(&all);
    for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGPROF}) ::sigdelset(&all, fault);
    ::pthread_sigmask(SIG_SETMASK, &all, &before_);
  }
  SignalsBlocked(const SignalsBlocked&) = delete;
  SignalsBlocked& operator=(const SignalsBlocked&) = delete;
  ~SignalsBlocked() { ::pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

}  // namespace

Thread::Thread(const char* name, std::function<void()> function) try {
  std::promise<void> ended;
  ended_ = ended.get_future();
  const SignalsBlocked blocked;
  thread_ = std::thread([name, body = std::move(function), done = std::move(ended)]() mutable {
    ::pthread_setname_np(::pthread_self(), name);
    body();
    body = nullptr;
    done.set_value();
  });
} catch (const std::system_error& error) {
  throw Error(Errc::resource_exhausted,
              core::format("cannot start a thread: {} (raise the limit on threads with `ulimit -u` "
                           "or the container's pids.max, or on memory with `ulimit -v`)",
                           error.code().message()));
}

Thread& Thread::operator=(Thread&& other) noexcept {
  abandon();
  thread_ = std::move(other.thread_);
  ended_ = std::move(other.ended_);
  return *this;
}

void Thread::join_within(core::Duration limit) noexcept {
  if (thread_.joinable() && thread_.get_id() != std::this_thread::get_id() &&
      ended_.wait_for(limit) == std::future_status::ready) {
    thread_.join();
  }
  abandon();
}

void Thread::abandon() noexcept {
  if (thread_.joinable()) thread_.detach();
}

}  // namespace tutti::os
