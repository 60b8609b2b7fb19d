#include "control/search.hpp"

#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "control/addresses.hpp"
#include "control/launchers.hpp"
#include "control/posting.hpp"
#include "control/torch_store.hpp"
#include "core/hash.hpp"
#include "os/files.hpp"
#include "os/socket.hpp"

namespace tutti::control {

using core::text;

Search::Search(Placement place)
    : place_(std::move(place)), literal_(literal_address(place_.venue.host, place_.venue.port)) {}

bool Search::may_block() const {
  return place_.venue.may_be_stale() || (place_.venue.kind == Venue::Kind::address && !literal_);
}

Search::Result Search::look() {
  if (core::Fault fault = open_store()) {
    Result result = is_taken_ ? look_at_address() : Result();
    result.fault = std::move(fault);
    return result;
  }
  socket_.hosts_launch = place_.launch;
  const Venue& venue = place_.venue;
  switch (venue.kind) {
    case Venue::Kind::address: return look_at_address();
    case Venue::Kind::local: return {{os::Endpoint::local(venue.token)}};
    case Venue::Kind::torch_store: return look_in_torch_store();
    case Venue::Kind::file: return look_in_file();
    default: return follow(venue.posting);
  }
}

core::Fault Search::open_store() {
  const Venue& venue = place_.venue;
  if (!place_.hosts_store) return {};
  const std::uint64_t where = core::hash_of(
      literal_ && venue.kind == Venue::Kind::address ? literal_->to_string() : venue.describe());
  marker_ = os::listen_on(os::Endpoint::local(core::mix(where, venue.token, ::getpid())));
  if (!marker_ && errno == EADDRINUSE) return {};
  place_.hosts_store = false;
  if (venue.may_be_stale()) return open_posted_store(place_, socket_, own_.emplace());
  if (venue.kind != Venue::Kind::gathered) return open_at_address();
  socket_ = std::move(*venue.opened);
  return {};
}

core::Fault Search::open_at_address() {
  const Venue& venue = place_.venue;
  for (int i = 0; i < venue.ports && !socket_.listener; ++i) {
    socket_ = venue.kind == Venue::Kind::local
                  ? StoreSocket{os::listen_on(os::Endpoint::local(venue.token))}
                  : open_store_at(venue.host, static_cast<std::uint16_t>(venue.port + i));
  }
  socket_.token = venue.token;
  if (socket_.listener) return {};
  is_taken_ = errno == EADDRINUSE && venue.kind == Venue::Kind::address && venue.token == 0;
  return core::Cause{
      Errc::network_error,
      text("rank 0 cannot host ", venue.describe(), ": ", os::describe_errno(errno),
           "; choose a free port for MASTER_PORT or JoinOptions::address, or if `tutti store` "
           "listens there, set ",
           hosted_store_variable, " to it")};
}

// A name that is not known is only a problem, since a cluster's DNS may learn it later.
Search::Result Search::look_at_address() const {
  const Venue& venue = place_.venue;
  const os::Resolution hosts =
      literal_ ? os::Resolution{{*literal_}, {}} : os::resolve(venue.host, 0, os::Lookup::by_name);
  Result result{.token = venue.token, .problem = hosts.problem};
  for (int i = 0; i < venue.ports; ++i) {
    for (const os::Endpoint& host : hosts.endpoints) {
      result.endpoints.push_back(host.with_port(static_cast<std::uint16_t>(venue.port + i)));
    }
  }
  return result;
}

Search::Result Search::look_in_file() {
  if (posted_) return follow(own_);
  const std::string& file = place_.venue.name;
  std::error_code error;
  const std::string content =
      (place_.secret ? os::read_start : os::read_own_start)(file, Posting::most_bytes, error);
  if (error == std::errc::operation_not_permitted) {
    return {.fault = core::invalid(
                file, " belongs to another user; give a file of your own, or set TUTTI_SECRET")};
  }
  if (!content.empty() && !is_a_posting(content)) {
    return {.fault = core::invalid(file,
                                   " holds something else; give a file that does not exist "
                                   "yet, or that only tutti writes")};
  }
  if (!own_)
    return error ? Result{.problem = error.message()} : follow(read_posting(content), content);
  if (!error || error == std::errc::no_such_file_or_directory) {
    error = os::replace_file(file, write_posting(*own_));
  }
  if (error) {
    return {.fault = core::Cause{Errc::io_error,
                                 text("rank 0 cannot write ", file, ": ", error.message(),
                                      "; give a file in a folder that all ranks share")}};
  }
  posted_ = true;
  return follow(own_);
}

Search::Result Search::look_in_torch_store() {
  if (posted_) return follow(own_);
  Result agent = look_at_address();
  for (const os::Endpoint& endpoint : std::exchange(agent.endpoints, {})) {
    std::string value = own_ ? write_posting(*own_) : "";
    agent.problem = own_ ? set_in_torch_store(endpoint, place_.venue.name, value)
                         : get_from_torch_store(endpoint, place_.venue.name, value);
    if (!agent.problem.empty()) continue;
    posted_ = own_.has_value();
    std::optional<Posting> posting = read_posting(value);
    // The agent runs on rank 0's machine, so that address is known to work.
    if (posting && posting->from_inside.is_loopback()) {
      auto& addresses = posting->from_outside;
      const os::Endpoint known = endpoint.with_port(posting->from_inside.port);
      std::erase(addresses, known);
      addresses.insert(addresses.begin(), known);
    }
    return follow(posting, value);
  }
  return agent;
}

// What another release has posted may be left over too, so that is only a problem.
Search::Result Search::follow(const std::optional<Posting>& posting, std::string_view bytes) {
  if (!posting)
    return {.problem = is_a_posting(bytes) ? other_posting : "nothing is posted there yet"};
  return {directions_from(*posting),
          posting->token,
          "rank 0 is on another machine, and has posted no address that leads there from this "
          "one; set TUTTI_INTERFACE on it",
          {},
          Secret(posting->secret)};
}

}  // namespace tutti::control
