// What this machine can do at best, to put the libraries' times in scale.

#include <sched.h>

#include <array>
#include <atomic>
#include <cstdio>
#include <cstring>
#include <thread>
#include <vector>

#include "../samples.hpp"
#include "os/net/socket.hpp"

namespace {

namespace os = tutti::os;
using bench::Clock;

constexpr int blocks = 15;

/// The median time of `step`, in microseconds, over `blocks` blocks of `length`.
template <class Step>
double time_of(int length, const Step& step) {
  bench::Samples samples;
  for (int block = 0; block < blocks; ++block) {
    const auto start = Clock::now();
    for (int i = 0; i < length; ++i) step();
    samples.add(Clock::now() - start);
  }
  return samples.median() / length;
}

/// Times `ask` while another thread runs `answer` as often.
template <class Ask, class Answer>
double round_trip(int length, const Ask& ask, const Answer& answer) {
  const std::jthread other([&] { time_of(length, answer); });
  return time_of(length, ask);
}

double cache_line() {
  alignas(128) std::atomic<bool> asked = false;
  const auto pass = [&](bool value) {
    while (asked.load(std::memory_order_acquire) == value) {
    }
    asked.store(value, std::memory_order_release);
  };
  return round_trip(100000, [&] { pass(true); }, [&] { pass(false); });
}

double tcp() {
  const os::UniqueFd listener = os::listen_on(os::loopback);
  const os::UniqueFd near = os::connect_to(os::local_endpoint(listener));
  os::UniqueFd far;
  while (near && !far) far = os::accept_from(listener);
  const auto put = [](const os::UniqueFd& socket) {
    os::write_some(socket, std::array<std::byte, 8>{});
  };
  const auto get = [](const os::UniqueFd& socket) {
    for (std::array<std::byte, 8> bytes{}; os::read_some(socket, bytes) == 0;) {
    }
  };
  return round_trip(2000, [&] { put(near), get(near); }, [&] { get(far), put(far); });
}

double copy(std::size_t bytes) {
  const std::vector<char> from(bytes, 1);
  std::vector<char> to(bytes);
  char* volatile const target = to.data();  // So that no copy is optimised away.
  return time_of(bytes < 1U << 24U ? 100 : 1, [&] { std::memcpy(target, from.data(), bytes); });
}

}  // namespace

int main() {
  cpu_set_t cpus;
  if (::sched_getaffinity(0, sizeof cpus, &cpus) == 0 && CPU_COUNT(&cpus) > 1) {
    std::printf("A cache line's round trip: %.3f us\n", cache_line());
    std::printf("A busy-polled TCP round trip: %.2f us\n", tcp());
  }
  for (const std::size_t kib : {64U, 1U << 10U, 16U << 10U, 128U << 10U}) {
    const double time = copy(kib << 10U);
    std::printf("memcpy of %zu KiB: %.1f us, %.1f GB/s\n", kib, time,
                static_cast<double>(kib << 10U) / time / 1e3);
  }
}
