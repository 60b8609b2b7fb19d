#pragma once

#include <atomic>
#include <map>
#include <string>
#include <thread>

#include "support/caller.hpp"

namespace test {

/// The store of torchrun's agent, with the requests that tutti makes, for one client at a time.
class FakeTorchStore {
 public:
  [[nodiscard]] std::uint16_t port() const { return tutti::os::local_endpoint(listener_).port; }

  std::atomic<int> gets = 0;

 private:
  void serve(const std::stop_token& stop);
  void answer(const Caller& client);

  tutti::os::UniqueFd listener_ = tutti::os::listen_on(tutti::os::loopback);
  std::map<Caller::Bytes, Caller::Bytes> values_;
  std::jthread thread_{[this](const std::stop_token& stop) { serve(stop); }};
};

}  // namespace test
