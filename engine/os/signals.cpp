#include "os/signals.hpp"

#include <semaphore.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>

namespace tutti::os {
namespace {

constexpr std::array caught{SIGINT, SIGTERM};

// Global, since a signal handler can reach nothing else.
std::atomic<pid_t> owner = 0;
std::atomic<int> latest = 0;
std::atomic<int> unread = 0;
sem_t arrivals;

extern "C" void on_signal(int number) {
  if (owner != ::getpid()) {
    std::signal(number, SIG_DFL);
    std::raise(number);
    return;
  }
  const int error = errno;
  latest = number;
  ++unread;
  ::sem_post(&arrivals);
  errno = error;
}

}  // namespace

SignalCatcher::SignalCatcher() : active_(owner.exchange(::getpid()) != ::getpid()) {
  if (!active_) return;
  ::sem_init(&arrivals, 0, 0);
  unread = 0;
  struct sigaction action{};
  action.sa_handler = on_signal;
  action.sa_flags = SA_RESTART;
  for (std::size_t i = 0; i < caught.size(); ++i) ::sigaction(caught[i], &action, &before_[i]);
}

SignalCatcher::~SignalCatcher() {
  if (!active_) return;
  for (std::size_t i = 0; i < caught.size(); ++i) ::sigaction(caught[i], &before_[i], nullptr);
  owner = 0;
}

int SignalCatcher::wait_until(core::TimePoint deadline) {
  // The kernel takes real time.
  const core::Duration left = deadline - core::Clock::now();
  const auto since_boot = core::after(core::Clock::real_now(), left).time_since_epoch();
  const auto seconds = std::chrono::duration_cast<std::chrono::seconds>(since_boot);
  const timespec time{seconds.count(), (since_boot - seconds).count()};
  while (::sem_clockwait(&arrivals, CLOCK_MONOTONIC, &time) != 0) {
    if (errno != EINTR) return 0;
  }
  if (unread == 0) return 0;
  --unread;
  return latest;
}

void SignalCatcher::release() { ::sem_post(&arrivals); }

}  // namespace tutti::os
