// Leases and fences on the simulated network.

#include <map>

#include "support/checks.hpp"
#include "support/network.hpp"
#include "support/sanitized.hpp"

namespace test {
namespace {

using tutti::control::Lease;

/// Ranks with a GPU. Group g + 1 runs behind group g on `chains[g]`, and so fails with it.
class GpuJob {
 public:
  using GossipMessage = Network::GossipMessage;
  using TimePoint = Network::TimePoint;

  GpuJob(int size, unsigned seed, std::vector<int> chains = {})
      : network(size, seed), chains_(std::move(chains)), random_(seed) {
    network.on_lease = [this](int rank, const Lease& lease) {
      leases_.push_back({rank, network.now(), lease, known_[rank]});
    };
    network.on_notice = [this](int rank, const GossipMessage& notice) { hear(rank, notice); };
    for (int rank = 0; rank < size; ++rank) {
      network.at(rank, {}, [this, rank] { network[rank].protocol->leases.start(network.now()); });
    }
    for (const int rank : chains_)
      network[rank].protocol->leases.note_chained_groups(network.now());
    network.run(Network::liveness);
  }

  /// The rank fails group 0.
  void fail(int rank) {
    failer_ = rank;
    network.at(rank, {}, [this, rank] {
      publish(rank, 0);
      apply_failure(rank, 0);
      network[rank].protocol->leases.fence([this](TimePoint end) { fence_end = end; },
                                           network.now());
    });
  }

  /// A rank that can believe a kernel after the fence must know why not to.
  void check_safety() {
    REQUIRE(fence_end < network.now());
    for (const Held& held : leases_) {
      if (held.lease.until <= fence_end || held.lease.missing.contains(failer_) ||
          network[held.rank].state == Network::State::gone) {
        continue;
      }
      const Knowledge known = held.since > fence_end ? held.known : known_at_end(held.rank);
      // Each group has all ranks, and so fails with any of them.
      CHECK_MESSAGE((known.failed.size() > chains_.size() || !known.lost.empty()), "rank ",
                    held.rank);
    }
  }

  /// Whether each rank but `absent` has had a lease from all those, without a gap, since `start`.
  [[nodiscard]] bool is_leased_since(TimePoint start, int absent = -1) const {
    std::map<int, TimePoint> until;
    for (const Held& held : leases_) {
      TimePoint& end = until.try_emplace(held.rank, start).first->second;
      const bool covers =
          held.lease.missing.size() == (held.lease.missing.contains(absent) ? 1 : 0);
      if (covers && held.since <= end) end = std::max(end, held.lease.until);
    }
    until.erase(absent);
    return std::ssize(until) == network.size() - (absent < 0 ? 0 : 1) &&
           std::ranges::all_of(until, [&](const auto& end) { return end.second > network.now(); });
  }

  Network network;
  TimePoint fence_end = tutti::core::never;

 private:
  /// With the time at which each was applied.
  struct Knowledge {
    std::map<std::uint64_t, TimePoint> failed;
    std::map<int, TimePoint> lost;
  };
  struct Held {
    int rank;
    TimePoint since;
    Lease lease;
    Knowledge known;
  };

  [[nodiscard]] Knowledge known_at_end(int rank) const {
    Knowledge known = known_.contains(rank) ? known_.at(rank) : Knowledge();
    const auto is_later = [&](const auto& entry) { return entry.second > fence_end; };
    std::erase_if(known.failed, is_later);
    std::erase_if(known.lost, is_later);
    return known;
  }

  void publish(int rank, std::uint64_t group) {
    network[rank].protocol->publish(
        {.type = GossipMessage::Type::group_failed, .rank = rank, .group = group}, network.now());
  }

  void apply_failure(int rank, std::uint64_t group) {
    for (;; publish(rank, ++group)) {
      known_[rank].failed.try_emplace(group, network.now());
      if (group == chains_.size() || chains_[group] != rank) return;
    }
  }

  void hear(int rank, const GossipMessage& notice) {
    ++network[rank].unapplied;
    network.at(rank, 100us * (random_() % 300), [this, rank, notice] {
      if (notice.type == GossipMessage::Type::group_failed) apply_failure(rank, notice.group);
      if (notice.type == GossipMessage::Type::lost)
        known_[rank].lost.try_emplace(notice.rank, network.now());
      --network[rank].unapplied;
    });
  }

  std::vector<int> chains_;
  std::mt19937 random_;
  int failer_ = -1;
  std::vector<Held> leases_;
  std::map<int, Knowledge> known_;
};

}  // namespace

TEST_SUITE("simulation") {
  TEST_CASE("leases have no gap in a healthy job, and cost few messages") {
    for (const int size : {2, 5, 64}) {
      GpuJob job(size, 1);
      const Network::TimePoint start = job.network.now();
      const std::size_t sent = job.network[1].sent;
      job.network.run(2 * Network::liveness);
      CHECK(job.is_leased_since(start));
      // Ten heartbeats, and at most three messages on a link in a round.
      CHECK(job.network[1].sent - sent <=
            job.network[1].protocol->membership.monitor().links().size() * 3 * 10);
    }
  }

  TEST_CASE("a frozen rank costs the others no lease from each other") {
    for (unsigned seed = 0; seed < 20; ++seed) {
      CAPTURE(seed);
      GpuJob job(9, seed);
      job.network.run(20ms * seed);
      const Network::TimePoint start = job.network.now();
      const int frozen = static_cast<int>(seed % 9);
      job.network[frozen].state = Network::State::frozen;
      job.network.run(2 * Network::liveness);
      CHECK(job.is_leased_since(start, frozen));
    }
  }

  TEST_CASE("a fence ends as soon as all ranks have acknowledged, or have exited") {
    for (unsigned seed = 0; seed < 20; ++seed) {
      CAPTURE(seed);
      GpuJob job(2 + static_cast<int>(seed), seed, {1, 0});
      const Network::TimePoint start = job.network.now();
      if (seed % 2 == 1) job.network.kill(job.network.size() - 1);
      job.fail(0);
      job.network.run(Network::liveness);
      job.check_safety();
      CHECK(job.fence_end < start + (Network::liveness / 5));
    }
  }

  TEST_CASE("no rank believes a kernel after a fence without knowing of the failure") {
    for (unsigned seed = 0; seed < (sanitized ? 40U : 400U); ++seed) {
      CAPTURE(seed);
      std::mt19937 random(seed);
      const int size = 2 + static_cast<int>(random() % 14);
      const auto any_rank = [&] {
        return static_cast<int>(random() % static_cast<unsigned>(size));
      };
      const auto any_time = [&] { return Network::liveness * (random() % 1000) / 900; };
      std::vector<int> chains(random() % 3);
      std::ranges::generate(chains, any_rank);
      GpuJob job(size, seed, chains);
      Network& network = job.network;
      const int failer = any_rank();
      const int other = (failer + 1 + (any_rank() % (size - 1))) % size;
      std::vector<bool> sides(static_cast<std::size_t>(size));
      for (auto&& side : sides) side = random() % 3 == 0;
      if (seed % 3 == 0) network[other].state = Network::State::frozen;
      if (seed % 3 != 0)
        network.partition(sides, seed % 2 == 0 ? Network::Path::drops : Network::Path::resets);
      network.run(any_time() / 2);
      job.fail(failer);
      const Network::TimePoint start = network.now();
      network.run(any_time());
      network.heal();
      network.thaw(other);
      network.run(3 * Network::liveness);
      job.check_safety();
      CHECK(job.fence_end <= start + Network::liveness);
    }
  }
}

}  // namespace test
