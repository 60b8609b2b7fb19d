#pragma once

// Simulated ranks that call the agreements as `recover` does.

#include <cmath>
#include <map>
#include <vector>

#include "support/checks.hpp"
#include "support/network.hpp"

namespace test {

using tutti::control::Decision;
using tutti::control::GossipMessage;
using tutti::control::ViewChange;
using tutti::control::ViewChangeKind;
using tutti::core::RankSet;

class Recoveries {
 public:
  using Duration = Network::Duration;
  static constexpr Duration window = 3 * Network::liveness;

  enum class Phase : std::uint8_t { outside, working, recovering, evicted, refused };
  struct Rank {
    Phase phase = Phase::working;
    ViewChange group;  ///< Its current one.
    std::uint64_t awaited = 0;
    Duration dawdle{};  ///< Before each call.
  };

  Recoveries(int size, unsigned seed, Duration longest_delay, Duration own_window = window)
      : network(size, seed, longest_delay), ranks(static_cast<std::size_t>(size)) {
    RankSet everyone;
    everyone.runs = {{0, size}};
    for (Rank& rank : ranks) {
      rank.group = {
          .group = 1, .members = everyone, .whole_job = true, .window_ns = own_window.count()};
    }
    network.on_notice = [this](int rank, const GossipMessage& notice) {
      network.at(rank, {}, [this, rank, notice] { hear(rank, notice); });
    };
  }

  Rank& operator[](int rank) { return ranks.at(static_cast<std::size_t>(rank)); }

  void add_replacement() {
    replacement_ = network.add_node().rank;
    ranks.push_back({.phase = Phase::outside, .group = {}});
  }

  void call_recover(int rank) {
    if ((*this)[rank].phase != Phase::working) return;
    (*this)[rank].phase = Phase::recovering;
    network.at(rank, (*this)[rank].dawdle, [this, rank] { move(rank, ViewChangeKind::propose); });
  }

  /// The ranks that are running and in a group. They must be just the members of one.
  std::vector<int> check_outcome() {
    std::vector<int> working;
    for (int rank = 0; rank < network.size(); ++rank) {
      if (network[rank].state != Network::State::running) continue;
      CHECK_MESSAGE((*this)[rank].phase != Phase::recovering, "rank ", rank, " hangs");
      if ((*this)[rank].phase == Phase::working) working.push_back(rank);
    }
    for (const int rank : working) {
      CHECK((*this)[rank].group.group == (*this)[working.front()].group.group);
      CHECK((*this)[rank].group.members == RankSet(working));
    }
    return working;
  }

  Network network;
  std::vector<Rank> ranks;
  std::int32_t min_ranks = 0;
  int disagreements = 0;
  Network::TimePoint last_return;

 private:
  [[nodiscard]] bool has_lost_a_member(int rank) {
    return std::ranges::any_of(network[rank].protocol->membership.gone(), [&](const auto& entry) {
      return (*this)[rank].group.members.contains(entry.first);
    });
  }

  void move(int rank, ViewChangeKind question) {
    Rank& own = (*this)[rank];
    if (own.phase != Phase::recovering) return;
    own.group.kind = question;
    own.awaited = own.group.instance();
    tutti::control::Vote vote{.ready = !has_lost_a_member(rank),
                              .needs_majority = min_ranks == 0,
                              .min_ranks = min_ranks};
    auto& protocol = *network[rank].protocol;
    if (question == ViewChangeKind::propose && replacement_ == protocol.membership.size()) {
      vote.newcomers.push_back({.launch_rank = replacement_});
    }
    protocol.propose(own.group, network.now());
    protocol.vote(own.awaited, vote);
  }

  void hear(int rank, const GossipMessage& notice) {
    Rank& own = (*this)[rank];
    if (notice.type == GossipMessage::Type::lost && notice.rank == rank) own.phase = Phase::evicted;
    if (notice.type == GossipMessage::Type::refused && notice.group == own.awaited &&
        own.phase == Phase::recovering) {
      own.phase = Phase::refused;
    }
    if (notice.type == GossipMessage::Type::decided) {
      if (decisions_.emplace(notice.group, notice.body).first->second != notice.body)
        ++disagreements;
      const Decision decision = tutti::control::decode<Decision>(notice.body).value_or(Decision{});
      if (!decision.newcomers.empty()) admit(rank, notice);
      if (notice.group == own.awaited && own.phase == Phase::recovering) follow(rank, decision);
    }
    const bool follows = notice.type == GossipMessage::Type::recovering &&
                         notice.group == instance_of(own.group.group, ViewChangeKind::propose);
    if (follows || has_lost_a_member(rank)) call_recover(rank);
  }

  void follow(int rank, const Decision& decision) {
    Rank& own = (*this)[rank];
    own.awaited = 0;
    if (!decision.next_members().contains(rank)) {
      own.phase = Phase::evicted;
    } else if (decision.confirmed) {
      own.phase = Phase::working;
      last_return = network.now();
    } else {
      own.group = decision.change;
      own.group.group = decision.next_group;
      own.group.members = decision.next_members();
      network.at(rank, 1ms, [this, rank] { move(rank, ViewChangeKind::commit); });
    }
  }

  void admit(int messenger, const GossipMessage& decided) {
    Rank& own = (*this)[replacement_];
    if (own.phase != Phase::outside) return;
    own.phase = Phase::recovering;
    own.awaited = decided.group;
    std::vector<GossipMessage> history;
    for (const auto& [rank, going] : network[messenger].protocol->membership.gone())
      history.push_back(going);
    history.push_back(decided);
    Network::Node& node = network[replacement_];
    node.backlog.emplace_front([this, &node, history] {
      for (const GossipMessage& notice : history) node.protocol->learn(notice, network.now());
    });
    network.start(replacement_, replacement_ + 1);
  }

  int replacement_ = -1;
  std::map<std::uint64_t, tutti::control::Bytes> decisions_;
};

/// From a fraction of a frame's delay to more than the window.
inline Network::Duration any_length(std::mt19937& random) {
  return Network::Duration(
      static_cast<long>(std::pow(10.0, 5 + (static_cast<double>(random() % 1000) / 200))));
}

}  // namespace test
