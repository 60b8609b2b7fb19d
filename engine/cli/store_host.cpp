#include "cli/store_host.hpp"

#include <cerrno>
#include <cstdio>
#include <future>
#include <stdexcept>

#include "cli/address.hpp"
#include "control/placement.hpp"
#include "os/signals.hpp"

namespace tutti::cli {

StoreHost::StoreHost(os::Descriptor listener) {
  core::Reactor& reactor = *thread_.reactor();
  reactor.post(
      [&reactor, store = store_, socket = std::make_shared<os::Descriptor>(std::move(listener))] {
        store->emplace(reactor, std::move(*socket));
      });
}

StoreHost::~StoreHost() {  // NOLINT(bugprone-exception-escape): only a failed allocation throws
  thread_.reactor()->post([store = store_] { (*store).reset(); });
}

void StoreHost::use(std::function<void(control::Store&)> function) {
  thread_.reactor()->post([store = store_, function = std::move(function)] {
    if (*store) function(**store);
  });
}

std::uint64_t StoreHost::last_job() {
  const auto job = std::make_shared<std::promise<std::uint64_t>>();
  auto answer = job->get_future();
  use([job](const control::Store& store) { job->set_value(store.last_job()); });
  return answer.get();
}

int serve_store(const std::string& address) {
  const os::Endpoint endpoint = resolve_address(address).front();
  os::Descriptor listener = os::listen_on(endpoint);
  if (!listener) {
    throw std::runtime_error(core::text("cannot listen on ", endpoint.to_string(), ": ",
                                        os::describe_errno(errno),
                                        "; give an address of this machine, and a free port"));
  }
  const os::Interrupts interrupts;
  const StoreHost host(std::move(listener));
  std::printf("The store is at %s. Give the ranks that address, and %s=%d.\n",
              endpoint.to_string().c_str(), control::hosted_store_variable, endpoint.port);
  std::fflush(stdout);
  std::ignore = os::Interrupts::wait_until(core::never);
  return 0;
}

}  // namespace tutti::cli
