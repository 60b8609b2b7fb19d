#include "control/admission.hpp"

#include <algorithm>
#include <utility>

namespace tutti::control {

Admission::Admission(core::Reactor& reactor, os::UniqueFd socket, Secret secret,
                     PeerTable& peer_table, const Membership& membership,
                     const DataLinkConnector& data_links, OnLink on_link)
    : peer_table_(peer_table),
      membership_(membership),
      data_links_(data_links),
      on_link_(std::move(on_link)),
      listener_(
          reactor, std::move(socket), peer_table.job, std::move(secret),
          {[this](const Hello& hello, FramedConnection&) { return check(hello); },
           [this](const Hello& hello, ConnectionPtr link) { accept(hello, std::move(link)); }}) {}

std::string Admission::check(const Hello& hello) const {
  if (hello.type == LinkType::data) return data_links_.check(hello);
  if (hello.type == LinkType::store || hello.type > LinkType::exit_watch) return wrong_address;
  std::string refusal = check_address(peer_table_, hello, membership_.rank());
  const bool between_members =
      hello.type == LinkType::control || hello.type == LinkType::exit_watch;
  if (!refusal.empty() || !between_members) return refusal;
  if (membership_.has_evicted(hello.from)) return evicted_refusal;
  return membership_.has_lost(hello.from) || membership_.evicted() ? cut_off_refusal : "";
}

void Admission::accept(const Hello& hello, ConnectionPtr link) {
  if (hello.type == LinkType::peer_table) return forward_peer_table(hello.from, std::move(link));
  on_link_(hello, std::move(link));
}

void Admission::forward_peer_table(int rank, ConnectionPtr link) {
  const auto drop = [this, rank](auto) { peer_table_links_.erase(rank); };
  link->listen({drop, drop, 0});
  link->send(encode(StoreMessage{.type = StoreMessage::Type::complete, .peer_table = peer_table_}));
  peer_table_links_[rank] = std::move(link);
}

bool Admission::add_newcomers(const Decision& decision) {
  const std::vector<PeerInfo>& newcomers = decision.newcomers;
  if (newcomers.empty() || newcomers.front().rank != std::ssize(peer_table_.peers)) return false;
  peer_table_.peers.insert(peer_table_.peers.end(), newcomers.begin(), newcomers.end());
  return true;
}

bool Admission::reports_to_store(const Decision& decision) const {
  constexpr int reporters = 3;  // More than one, in case one dies.
  const std::vector<int> survivors = decision.survivors.ranks();
  const auto own = std::ranges::find(survivors, membership_.rank());
  return own != survivors.end() && own - survivors.begin() < reporters;
}

std::vector<GossipMessage> Admission::history_for(const GossipMessage& decided) const {
  std::vector<GossipMessage> history;
  history.reserve(membership_.gone().size() + 1);
  for (const auto& [rank, notice] : membership_.gone()) history.push_back(notice);
  history.push_back(decided);
  return history;
}

}  // namespace tutti::control
