#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "control/consensus/membership.hpp"
#include "control/data_link_connector.hpp"
#include "control/protocol/view_change.hpp"

namespace tutti::control {

/// Lets other processes in. It listens at this rank's endpoint, decides who may open which link,
/// forwards the peer table to ranks that ask, and adds replacements to it. For the control thread.
class Admission {
 public:
  /// Takes each accepted link, except those that only fetch the peer table.
  using OnLink = std::function<void(const Hello&, ConnectionPtr)>;

  /// All that it takes by reference must outlive it.
  Admission(core::Reactor& reactor, os::UniqueFd socket, Secret secret, PeerTable& peer_table,
            const Membership& membership, const DataLinkConnector& data_links, OnLink on_link);

  /// Appends the decision's newcomers to the peer table. Returns false if there are none to add.
  bool add_newcomers(const Decision& decision);
  /// Whether this rank is one of the few that pass the decision on to the store.
  [[nodiscard]] bool reports_to_store(const Decision& decision) const;
  /// What a newcomer must know: a notice for each rank that is gone, and last, `decided`.
  [[nodiscard]] std::vector<GossipMessage> history_for(const GossipMessage& decided) const;

  // As in Listener.
  void reconsider() { listener_.reconsider(); }
  [[nodiscard]] int shortage() const noexcept { return listener_.shortage(); }

 private:
  [[nodiscard]] std::string check(const Hello& hello) const;
  void accept(const Hello& hello, ConnectionPtr link);
  void forward_peer_table(int rank, ConnectionPtr link);

  PeerTable& peer_table_;
  const Membership& membership_;
  const DataLinkConnector& data_links_;
  OnLink on_link_;
  Listener listener_;
  /// To the ranks that are getting the peer table from this one.
  std::map<int, ConnectionPtr> peer_table_links_;
};

}  // namespace tutti::control
