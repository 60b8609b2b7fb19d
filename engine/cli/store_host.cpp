#include "cli/store_host.hpp"

#include <cerrno>
#include <cstdio>
#include <future>
#include <stdexcept>

#include "cli/address.hpp"
#include "cli/process.hpp"
#include "control/launch/launcher_env.hpp"
#include "control/rendezvous/addresses.hpp"
#include "os/signals.hpp"

namespace tutti::cli {

StoreHost::StoreHost(control::StoreSocket socket, control::Secret secret) {
  core::Reactor& reactor = *thread_.reactor();
  reactor.post([&reactor, store = store_, secret = std::move(secret),
                socket = std::make_shared<control::StoreSocket>(std::move(socket))] {
    store->emplace(reactor, std::move(*socket), secret);
  });
}

StoreHost::~StoreHost() {  // NOLINT(bugprone-exception-escape): only a failed allocation throws
  thread_.reactor()->post([store = store_] { (*store).reset(); });
}

void StoreHost::use(std::function<void(control::RendezvousServer&)> function) {
  thread_.reactor()->post([store = store_, function = std::move(function)] {
    if (*store) function(**store);
  });
}

std::uint64_t StoreHost::last_job() {
  const auto job = std::make_shared<std::promise<std::uint64_t>>();
  auto answer = job->get_future();
  use([job](const control::RendezvousServer& store) { job->set_value(store.last_job()); });
  return answer.get();
}

control::StoreSocket open_store(const control::StoreLocator& locator) {
  control::StoreSocket socket = control::open_store_at(locator.host, locator.port);
  if (socket.listener) return socket;
  throw std::runtime_error(core::format("cannot host {}: {}; give a free port", locator.describe(),
                                        os::describe_errno(errno)));
}

int serve_store(const std::string& address) {
  raise_descriptor_limit();
  const control::Secret secret = read_secret();
  control::StoreSocket socket = open_store(parse_address(address, "ADDRESS"));
  socket.may_rebind = false;  // The next job may come from elsewhere.
  const os::Endpoint endpoint = os::local_endpoint(socket.listener);
  const os::SignalCatcher interrupts;
  const StoreHost host(std::move(socket), secret);
  std::printf("The store is at %s. Give the ranks that address, and %s=%d.\n",
              endpoint.to_string().c_str(), control::hosted_store_variable, endpoint.port);
  std::fflush(stdout);
  std::ignore = os::SignalCatcher::wait_until(core::never);
  return 0;
}

}  // namespace tutti::cli
