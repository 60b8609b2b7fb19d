#include "control/data_links.hpp"

#include <algorithm>
#include <cerrno>
#include <utility>

#include "control/sharing.hpp"
#include "os/machine.hpp"

namespace tutti::control {
namespace {

constexpr const char* crossed_dials = "the pair has a data link already";

os::SharedMemory map_link_memory(const os::Descriptor& memory) {
  return {memory, least_shared_bytes, most_shared_bytes};
}

}  // namespace

DataLinks::DataLinks(core::Reactor& reactor, const Roster& roster, int rank, Secret secret,
                     os::Descriptor local_socket, Handlers handlers)
    : reactor_(reactor),
      roster_(roster),
      rank_(rank),
      secret_(std::move(secret)),
      handlers_(std::move(handlers)) {
  if (!local_socket) return;
  const auto sharing = std::ranges::count_if(
      roster.cards, [&](const Card& other) { return may_share(card(rank), other); });
  wanted_bytes_ = shared_bytes(static_cast<std::size_t>(sharing), os::memory_limit());
  listener_.emplace(
      reactor, std::move(local_socket), roster.job, secret_,
      Listener::Handlers{
          [this](const Hello& hello, Connection& link) { return check_local(hello, link); },
          [this](const Hello& hello, ConnectionPtr link) {
            add(hello.from, {link->release(), std::move(accepted_memory_)});
          },
          true});
}

Hello DataLinks::hello_to(int rank) const {
  return {.purpose = Purpose::data, .job = roster_.job, .from = rank_, .to = rank};
}

void DataLinks::open(int rank) {
  if (open_.contains(rank) || dials_.contains(rank)) return;
  may_share(card(rank_), card(rank)) ? dial_locally(rank) : dial_by_tcp(rank, "");
}

void DataLinks::dial_locally(int rank) {
  os::Descriptor file;
  const auto memory = std::make_shared<os::SharedMemory>();
  errno = ENOMEM;
  for (std::size_t bytes = wanted_bytes_; bytes >= least_shared_bytes && !*memory; bytes /= 2) {
    file = os::reserve_shared_memory(bytes);
    if (file) *memory = map_link_memory(file);
  }
  if (!*memory) {
    return do_without_memory(
        rank, core::text("rank ", rank_, " could not reserve the ", least_shared_bytes,
                         " bytes that a link needs at least: ", os::describe_errno(errno)));
  }
  const auto on_dialed = [this, rank, memory](const DialResult& result) {
    ConnectionPtr connection = dials_.extract(rank).mapped().take();
    if (result.outcome == DialResult::Outcome::connected) {
      add(rank, {connection->release(), std::move(*memory)});
    } else if (result.problem != crossed_dials) {
      do_without_memory(rank, result.problem);
    }
  };
  dials_.try_emplace(rank, reactor_, os::Endpoint::local(card(rank).local_name), hello_to(rank),
                     secret_, on_dialed, file);
}

void DataLinks::do_without_memory(int rank, const std::string& why) {
  if (card(rank_).transport != HostTransport::shm && card(rank).transport != HostTransport::shm) {
    return dial_by_tcp(rank, why);
  }
  handlers_.on_failure(
      rank, core::text("in shared memory: ", why, "; the transport auto would fall back to TCP"));
}

void DataLinks::dial_by_tcp(int rank, const std::string& why_no_memory) {
  const auto on_dialed = [this, rank, why_no_memory](const DialResult& result) {
    ConnectionPtr connection = dials_.extract(rank).mapped().take();
    if (result.outcome == DialResult::Outcome::connected) {
      add(rank, {connection->release(), {}, why_no_memory});
    } else if (result.problem != crossed_dials) {
      handlers_.on_failure(
          rank, core::text("at ", card(rank).endpoint.to_string(), ": ", result.problem));
    }
  };
  dials_.try_emplace(rank, reactor_, card(rank).endpoint, hello_to(rank), secret_, on_dialed);
}

std::string DataLinks::check(const Hello& hello) const {
  if (hello.purpose != Purpose::data) return wrong_address;
  if (std::string refusal = check_address(roster_, hello, rank_); !refusal.empty()) return refusal;
  // When both sides dial at once, the lower rank's link wins.
  const bool crossed =
      open_.contains(hello.from) || (rank_ < hello.from && dials_.contains(hello.from));
  return crossed ? crossed_dials : "";
}

std::string DataLinks::check_local(const Hello& hello, Connection& connection) {
  if (std::string refusal = check(hello); !refusal.empty()) return refusal;
  accepted_memory_ = map_link_memory(connection.take_attachment());
  if (accepted_memory_) return {};
  return core::text("rank ", rank_, " could not map the memory: ", os::describe_errno(errno));
}

void DataLinks::add(int rank, DataLink link) {
  open_.insert(rank);
  dials_.erase(rank);
  handlers_.on_link(rank, std::move(link));
}

}  // namespace tutti::control
