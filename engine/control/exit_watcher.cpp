#include "control/exit_watcher.hpp"

#include <cerrno>
#include <utility>

namespace tutti::control {

void ExitWatcher::watch(int rank) {
  if (peer_info(rank_).has_local_path_to(peer_info(rank)) || links_.contains(rank)) return;
  const auto on_dialed = [this, rank](DialResult result) {
    dials_.erase(rank);
    if (result.connection) add(rank, std::move(result.connection));
    handlers_.on_dialed();
  };
  dials_.try_emplace(
      rank, reactor_, peer_info(rank).endpoint,
      Hello{.type = LinkType::exit_watch, .job = peer_table_.job, .from = rank_, .to = rank},
      secret_, on_dialed);
}

void ExitWatcher::add(int rank, ConnectionPtr link) {
  os::keep_alive(link->socket(), liveness_);
  const auto entry = links_.emplace(rank, std::move(link));
  const auto on_end = [this, rank, entry](int error) {
    links_.erase(entry);
    if (error == 0) handlers_.on_exit(rank);
  };
  entry->second->listen({[](Frame) {}, on_end, 0});
}

void ExitWatcher::forget(int rank) {
  dials_.erase(rank);
  for (auto [each, end] = links_.equal_range(rank); each != end; ++each) each->second->break_off();
  links_.erase(rank);
}

bool ExitWatcher::has_exited_here(int rank) const {
  return peer_info(rank_).has_local_path_to(peer_info(rank)) &&
         !os::connect_to(os::Endpoint::local(peer_info(rank).local_name)) && errno == ECONNREFUSED;
}

}  // namespace tutti::control
