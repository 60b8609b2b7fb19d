#include "control/data_link_connector.hpp"

#include <algorithm>
#include <cerrno>
#include <utility>

#include "control/shm_policy.hpp"
#include "os/machine.hpp"

namespace tutti::control {
namespace {

using namespace std::chrono_literals;
using Outcome = DialResult::Outcome;

constexpr const char* crossed_dials = "the pair has a data link already";
/// Another part of the program may hold the descriptors only for a moment.
constexpr core::Duration shortage_timeout = 3s;

bool needs_memory(const PeerInfo& peer) { return peer.transport == HostTransport::shm; }

os::SharedMemory map_link_memory(const os::UniqueFd& memory) {
  return {memory, min_shared_bytes, max_shared_bytes};
}

}  // namespace

DataLinkConnector::DataLinkConnector(core::Reactor& reactor, const PeerTable& peer_table, int rank,
                                     Secret secret, os::UniqueFd local_socket, Handlers handlers)
    : reactor_(reactor),
      peer_table_(peer_table),
      rank_(rank),
      secret_(std::move(secret)),
      handlers_(std::move(handlers)) {
  if (!local_socket) return;
  const auto sharing = std::ranges::count_if(
      peer_table.peers, [&](const PeerInfo& other) { return may_share(peer_info(rank), other); });
  wanted_bytes_ = shared_bytes(static_cast<std::size_t>(sharing), os::memory_limit());
  listener_.emplace(
      reactor, std::move(local_socket), peer_table.job, secret_,
      Listener::Handlers{
          [this](const Hello& hello, FramedConnection& link) { return check_local(hello, link); },
          [this](const Hello& hello, ConnectionPtr link) {
            add(hello.from, {link->release(), std::move(accepted_memory_)});
          },
          true});
}

Hello DataLinkConnector::hello_to(int rank) {
  return {.type = LinkType::data,
          .job = peer_table_.job,
          .from = rank_,
          .to = rank,
          .epoch = pairs_[rank].epoch,
          .may_be_plain = !peer_info(rank_).encrypts_data && !peer_info(rank).encrypts_data};
}

void DataLinkConnector::open(int rank) {
  if (pairs_[rank].open || attempts_.contains(rank)) return;
  Attempt& attempt = attempts_.try_emplace(rank, reactor_).first->second;
  attempt.runner.start(connect(rank, attempt));
}

void DataLinkConnector::reset(int rank, std::uint32_t epoch) {
  Pair& pair = pairs_[rank];
  if (epoch < pair.epoch) return;
  pair.epoch = epoch + 1;
  pair.open = false;
  attempts_.erase(rank);
}

core::Task DataLinkConnector::connect(int rank, Attempt& attempt) {
  bool shares = may_share(peer_info(rank_), peer_info(rank));
  std::string why_no_memory;
  core::TimePoint shortage_since = core::never;
  for (unsigned failures = 0;; ++failures) {
    attempt.is_dialing = true;
    DialResult result;
    if (shares) {
      os::SharedMemory memory;
      result = co_await dial_locally(rank, attempt.runner, memory);
      if (result.connection) co_return add(rank, {result.connection->release(), std::move(memory)});
      // Crossed dials are repeated, since the other side may abandon its own.
      shares = result.outcome == Outcome::shortage || result.problem == crossed_dials;
      if (!shares) why_no_memory = result.problem;
    }
    if (!why_no_memory.empty() &&
        (needs_memory(peer_info(rank_)) || needs_memory(peer_info(rank)))) {
      co_return give_up(
          rank, LinkProblem::Kind::broken,
          core::format("in shared memory: {}; the transport auto would fall back to TCP",
                       why_no_memory));
    }
    if (!shares) {
      result = co_await dial(attempt.runner, peer_info(rank).endpoint, hello_to(rank), secret_);
      if (result.connection)
        co_return add(rank, DataLink::by_tcp(*result.connection, why_no_memory));
    }
    attempt.is_dialing = false;
    attempt.problem = result.problem;

    const core::TimePoint now = core::Clock::now();
    shortage_since =
        result.outcome == Outcome::shortage ? std::min(shortage_since, now) : core::never;
    if (shortage_since <= now - shortage_timeout)
      co_return give_up(rank, LinkProblem::Kind::shortage, "here: " + result.problem);
    if (pairs_[rank].gone) co_return give_up(rank, LinkProblem::Kind::broken, "any more");
    co_await attempt.runner.sleep(10ms * (1U << std::min(failures, 4U)));
  }
}

core::TaskOf<DialResult> DataLinkConnector::dial_locally(int rank, TaskRunner& runner,
                                                         os::SharedMemory& memory) {
  os::UniqueFd file;
  errno = ENOMEM;
  for (std::size_t bytes = wanted_bytes_; bytes >= min_shared_bytes && !memory; bytes /= 2) {
    file = os::reserve_shared_memory(bytes);
    if (file) memory = map_link_memory(file);
  }
  if (!memory && (errno == EMFILE || errno == ENFILE))
    co_return DialResult{Outcome::shortage, os::describe_errno(errno)};
  if (!memory) {
    co_return DialResult{
        Outcome::unreachable,
        core::format("rank {} could not reserve the {} bytes that a link needs at least: {}", rank_,
                     min_shared_bytes, os::describe_errno(errno))};
  }
  co_return co_await dial(runner, os::Endpoint::local(peer_info(rank).local_name), hello_to(rank),
                          secret_, {.attachment = &file});
}

void DataLinkConnector::on_heartbeat(core::Duration interval) {
  for (auto each = attempts_.begin(); each != attempts_.end();) {
    auto& [rank, attempt] = *each++;
    attempt.waited += interval;
    if (attempt.waited <= link_timeout(peer_info(rank_))) continue;
    give_up(rank, LinkProblem::Kind::down,
            core::format("in {}, at {}: {}", link_timeout(peer_info(rank_)),
                         peer_info(rank).endpoint.to_string(), attempt.problem));
  }
}

void DataLinkConnector::give_up(int rank, LinkProblem::Kind kind, const std::string& why) {
  attempts_.erase(rank);
  handlers_.on_failure(rank, {kind, "could not be opened " + why});
}

std::string DataLinkConnector::check(const Hello& hello) const {
  if (hello.type != LinkType::data) return wrong_address;
  if (std::string refusal = check_address(peer_table_, hello, rank_); !refusal.empty())
    return refusal;
  const auto known = pairs_.find(hello.from);
  const Pair pair = known == pairs_.end() ? Pair() : known->second;
  if (hello.epoch > pair.epoch) return not_yet_known;
  // When both sides dial at once, the lower rank's link wins.
  const auto own = attempts_.find(hello.from);
  const bool wins = rank_ < hello.from && own != attempts_.end() && own->second.is_dialing;
  return pair.open || wins || hello.epoch < pair.epoch ? crossed_dials : "";
}

std::string DataLinkConnector::check_local(const Hello& hello, FramedConnection& connection) {
  if (std::string refusal = check(hello); !refusal.empty()) return refusal;
  accepted_memory_ = map_link_memory(connection.take_attachment());
  if (accepted_memory_) return {};
  return core::format("rank {} could not map the memory: {}", rank_, os::describe_errno(errno));
}

void DataLinkConnector::add(int rank, DataLink link) {
  pairs_[rank].open = true;
  attempts_.erase(rank);
  if (!link.memory) os::keep_alive(link.socket, peer_info(rank_).liveness());
  handlers_.on_link(rank, std::move(link));
}

}  // namespace tutti::control
