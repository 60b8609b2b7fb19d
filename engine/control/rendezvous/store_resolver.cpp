#include "control/rendezvous/store_resolver.hpp"

#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "control/launch/launcher_env.hpp"
#include "control/rendezvous/addresses.hpp"
#include "control/rendezvous/store_advertisement.hpp"
#include "control/rendezvous/torch_store.hpp"
#include "core/util/hash.hpp"
#include "os/files.hpp"
#include "os/net/socket.hpp"

namespace tutti::control {

StoreResolver::StoreResolver(LaunchConfig config)
    : config_(std::move(config)),
      literal_(literal_address(config_.locator.host, config_.locator.port)) {}

bool StoreResolver::may_block() const {
  return config_.locator.may_be_stale() ||
         (config_.locator.kind == StoreLocator::Kind::address && !literal_);
}

StoreResolver::Result StoreResolver::look() {
  if (core::MaybeError fault = open_store()) {
    Result result = port_is_taken_ ? look_at_address() : Result();
    result.fault = std::move(fault);
    return result;
  }
  socket_.hosts_launch = config_.launch;
  const StoreLocator& locator = config_.locator;
  switch (locator.kind) {
    case StoreLocator::Kind::address: return look_at_address();
    case StoreLocator::Kind::local: return {{os::Endpoint::local(locator.token)}};
    case StoreLocator::Kind::torch_store: return look_in_torch_store();
    case StoreLocator::Kind::file: return look_in_file();
    default: return follow(locator.advertisement);
  }
}

core::MaybeError StoreResolver::open_store() {
  const StoreLocator& locator = config_.locator;
  if (!config_.hosts_store) return {};
  const std::uint64_t where =
      core::hash_of(literal_ && locator.kind == StoreLocator::Kind::address ? literal_->to_string()
                                                                            : locator.describe());
  marker_ = os::listen_on(os::Endpoint::local(core::mix(where, locator.token, ::getpid())));
  if (!marker_ && errno == EADDRINUSE) return {};
  config_.hosts_store = false;
  if (locator.may_be_stale())
    return open_advertised_store(config_, socket_, own_advertisement_.emplace());
  if (locator.kind != StoreLocator::Kind::gathered) return open_at_address();
  socket_ = std::move(*locator.opened);
  return {};
}

core::MaybeError StoreResolver::open_at_address() {
  const StoreLocator& locator = config_.locator;
  for (int i = 0; i < locator.ports && !socket_.listener; ++i) {
    socket_ = locator.kind == StoreLocator::Kind::local
                  ? StoreSocket{os::listen_on(os::Endpoint::local(locator.token))}
                  : open_store_at(locator.host, static_cast<std::uint16_t>(locator.port + i));
  }
  socket_.token = locator.token;
  if (socket_.listener) return {};
  port_is_taken_ =
      errno == EADDRINUSE && locator.kind == StoreLocator::Kind::address && locator.token == 0;
  return core::ErrorInfo{
      Errc::network_error,
      core::format("rank 0 cannot host {}: {}; choose a free port for MASTER_PORT or "
                   "JoinOptions::address, or if `tutti store` listens there, set {} to it",
                   locator.describe(), os::describe_errno(errno), hosted_store_variable)};
}

// An unknown name is not fatal, since a cluster's DNS may learn it later.
StoreResolver::Result StoreResolver::look_at_address() const {
  const StoreLocator& locator = config_.locator;
  const os::Resolution hosts = literal_ ? os::Resolution{{*literal_}, {}}
                                        : os::resolve(locator.host, 0, os::Lookup::by_name);
  Result result{.token = locator.token, .problem = hosts.problem};
  for (int i = 0; i < locator.ports; ++i) {
    for (const os::Endpoint& host : hosts.endpoints) {
      result.endpoints.push_back(host.with_port(static_cast<std::uint16_t>(locator.port + i)));
    }
  }
  return result;
}

StoreResolver::Result StoreResolver::look_in_file() {
  if (advertised_) return follow(own_advertisement_);
  const std::string& file = config_.locator.name;
  std::error_code error;
  const std::string content = (config_.secret ? os::read_start : os::read_own_start)(
      file, StoreAdvertisement::max_bytes, error);
  if (error == std::errc::operation_not_permitted) {
    return {.fault = core::invalid(
                "{} belongs to another user; give a file of your own, or set TUTTI_SECRET", file)};
  }
  if (!content.empty() && !is_an_advertisement(content)) {
    return {.fault = core::invalid("{} holds something else; give a file that does not exist yet, "
                                   "or that only tutti writes",
                                   file)};
  }
  if (!own_advertisement_)
    return error ? Result{.problem = error.message()}
                 : follow(read_advertisement(content), content);
  if (!error || error == std::errc::no_such_file_or_directory) {
    error = os::replace_file(file, write_advertisement(*own_advertisement_));
  }
  if (error) {
    return {
        .fault = core::ErrorInfo{
            Errc::io_error,
            core::format("rank 0 cannot write {}: {}; give a file in a folder that all ranks share",
                         file, error.message())}};
  }
  advertised_ = true;
  return follow(own_advertisement_);
}

StoreResolver::Result StoreResolver::look_in_torch_store() {
  if (advertised_) return follow(own_advertisement_);
  Result agent = look_at_address();
  for (const os::Endpoint& endpoint : std::exchange(agent.endpoints, {})) {
    std::string value = own_advertisement_ ? write_advertisement(*own_advertisement_) : "";
    agent.problem = own_advertisement_
                        ? set_in_torch_store(endpoint, config_.locator.name, value)
                        : get_from_torch_store(endpoint, config_.locator.name, value);
    if (!agent.problem.empty()) continue;
    advertised_ = own_advertisement_.has_value();
    std::optional<StoreAdvertisement> advertisement = read_advertisement(value);
    // The agent runs on rank 0's machine, so that address is known to work.
    if (advertisement && advertisement->from_inside.is_loopback()) {
      auto& addresses = advertisement->from_outside;
      const os::Endpoint known = endpoint.with_port(advertisement->from_inside.port);
      std::erase(addresses, known);
      addresses.insert(addresses.begin(), known);
    }
    return follow(advertisement, value);
  }
  return agent;
}

// Another release's advertisement is not fatal, since it may be left over from an earlier job.
StoreResolver::Result StoreResolver::follow(const std::optional<StoreAdvertisement>& advertisement,
                                            std::string_view bytes) {
  if (!advertisement)
    return {.problem =
                is_an_advertisement(bytes) ? other_advertisement : "nothing is posted there yet"};
  return {endpoints_to_dial(*advertisement),
          advertisement->token,
          "rank 0 is on another machine, and has posted no address that leads there from this "
          "one; set TUTTI_INTERFACE on it",
          {},
          Secret(advertisement->secret)};
}

}  // namespace tutti::control
