// Recovery's agreements among simulated ranks, which call them as `recover` does.

#include <cmath>
#include <numeric>
#include <set>

#include "support/checks.hpp"
#include "support/network.hpp"
#include "support/sanitized.hpp"

namespace test {
namespace {

using tutti::control::Decision;
using tutti::control::Motion;
using tutti::control::Notice;
using tutti::control::Question;
using tutti::core::RankSet;
using Duration = Network::Duration;

class Recoveries {
 public:
  enum class Phase : std::uint8_t { outside, working, recovering, evicted, refused };
  struct Rank {
    Phase phase = Phase::working;
    Motion group;  ///< Its current one.
    std::uint64_t awaited = 0;
    Duration dawdle{};  ///< Before each call.
  };

  Recoveries(int size, unsigned seed, Duration longest_delay, Duration window)
      : network(size, seed, longest_delay), ranks(static_cast<std::size_t>(size)) {
    RankSet everyone;
    everyone.runs = {{0, size}};
    for (Rank& rank : ranks) {
      rank.group = {
          .group = 1, .members = everyone, .whole_job = true, .window_ns = window.count()};
    }
    network.on_notice = [this](int rank, const Notice& notice) {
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
    network.at(rank, (*this)[rank].dawdle, [this, rank] { move(rank, Question::succession); });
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
    return std::ranges::any_of(network[rank].overlay->membership.gone(), [&](const auto& entry) {
      return (*this)[rank].group.members.contains(entry.first);
    });
  }

  void move(int rank, Question question) {
    Rank& own = (*this)[rank];
    if (own.phase != Phase::recovering) return;
    own.group.question = question;
    own.awaited = own.group.instance();
    tutti::control::Vote vote{!has_lost_a_member(rank), min_ranks == 0, min_ranks};
    auto& overlay = *network[rank].overlay;
    if (question == Question::succession && replacement_ == overlay.membership.size()) {
      vote.newcomers.push_back({.slot = replacement_});
    }
    overlay.propose(own.group, network.now());
    overlay.vote(own.awaited, vote);
  }

  void hear(int rank, const Notice& notice) {
    Rank& own = (*this)[rank];
    if (notice.type == Notice::Type::lost && notice.rank == rank) own.phase = Phase::evicted;
    if (notice.type == Notice::Type::refused && notice.group == own.awaited &&
        own.phase == Phase::recovering) {
      own.phase = Phase::refused;
    }
    if (notice.type == Notice::Type::decided) {
      if (decisions_.emplace(notice.group, notice.body).first->second != notice.body)
        ++disagreements;
      const Decision decision = tutti::control::decode<Decision>(notice.body).value_or(Decision{});
      if (!decision.newcomers.empty()) admit(rank, notice);
      if (notice.group == own.awaited && own.phase == Phase::recovering) follow(rank, decision);
    }
    const bool follows = notice.type == Notice::Type::recovering &&
                         notice.group == instance_of(own.group.group, Question::succession);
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
      own.group = decision.motion;
      own.group.group = decision.next_group;
      own.group.members = decision.next_members();
      network.at(rank, 1ms, [this, rank] { move(rank, Question::confirmation); });
    }
  }

  void admit(int messenger, const Notice& decided) {
    Rank& own = (*this)[replacement_];
    if (own.phase != Phase::outside) return;
    own.phase = Phase::recovering;
    own.awaited = decided.group;
    std::vector<Notice> history;
    for (const auto& [rank, going] : network[messenger].overlay->membership.gone())
      history.push_back(going);
    history.push_back(decided);
    Network::Node& node = network[replacement_];
    node.cut_off = network[messenger].cut_off;
    node.backlog.emplace_front([this, &node, history] {
      for (const Notice& notice : history) node.overlay->learn(notice, network.now());
    });
    network.start(replacement_, replacement_ + 1);
  }

  int replacement_ = -1;
  std::map<std::uint64_t, tutti::control::Bytes> decisions_;
};

constexpr Duration window = 3 * Network::liveness;
constexpr Duration long_enough = 12 * window;

constexpr unsigned schedules = sanitized ? 40 : 1000;

/// From a fraction of a frame's delay to more than the window.
Duration any_length(std::mt19937& random) {
  return Duration(
      static_cast<long>(std::pow(10.0, 5 + (static_cast<double>(random() % 1000) / 200))));
}

void strike(Recoveries& job, std::mt19937& random, int size) {
  const int rank = static_cast<int>(random() % static_cast<unsigned>(size));
  Network::Node& node = job.network[rank];
  const bool whole = std::ranges::none_of(
      job.ranks, [&, i = 0](auto&) mutable { return job.network[i++].cut_off; });
  switch (random() % 7) {
    case 0:
    case 1: return job.network.kill(rank);
    case 2:
      if (node.state == Network::State::frozen) return job.network.thaw(rank);
      if (node.state == Network::State::running) node.state = Network::State::frozen;
      return;
    case 3: job[rank].dawdle = any_length(random); return;
    case 4: return job.network.at(rank, {}, [&job, rank] { job.call_recover(rank); });
    default:
      if (!whole) return job.network.heal();
      for (int each = 0; each < size; ++each) job.network[each].cut_off = random() % 2 == 0;
  }
}

void check_growth(int size) {
  Recoveries job(size, 1, {}, window);
  const auto start = job.network.now();
  job.network.kill(0);
  job.network.run(280ms);
  CHECK(std::ssize(job.check_outcome()) == size - 1);
  std::size_t most = 0;
  for (int rank = 0; rank < size; ++rank) most = std::max(most, job.network[rank].sent);
  const auto rounds = (job.last_return - start) / 1ms;
  MESSAGE(size, " ranks: at most ", most, " messages a rank, and ", rounds, " rounds");
  CHECK(static_cast<double>(most) <= 28 * std::log2(size));
  CHECK(static_cast<double>(rounds) <= 8 * std::log2(size));
}

}  // namespace

TEST_SUITE("simulation") {
  TEST_CASE("under crashes alone, the survivors end in one group of them all") {
    for (unsigned seed = 0; seed < schedules; ++seed) {
      CAPTURE(seed);
      std::mt19937 random(seed);
      const int size = 2 + static_cast<int>(random() % 14);
      Recoveries job(size, seed, seed % 3 == 0 ? 30ms : 2ms, window);
      std::vector<int> survivors(static_cast<std::size_t>(size));
      std::iota(survivors.begin(), survivors.end(), 0);
      for (auto deaths = 1 + (random() % static_cast<unsigned>(size - 1)); deaths != 0; --deaths) {
        // Often the leader.
        const auto victim =
            survivors.begin() + static_cast<long>(random() % 2 * (random() % survivors.size()));
        job.network.kill(*victim);
        survivors.erase(victim);
        job.network.run(Duration(random() % 40'000'000));
      }
      job.network.run(window);
      CHECK(job.check_outcome() == survivors);
      CHECK(job.disagreements == 0);
    }
  }

  TEST_CASE("in a partition the majority goes on, and the rest do not, even when it heals") {
    for (unsigned seed = 0; seed < schedules; ++seed) {
      CAPTURE(seed);
      std::mt19937 random(seed);
      const int size = 2 + static_cast<int>(random() % 11);
      Recoveries job(size, seed, 3ms, window);
      std::array<std::vector<int>, 2> sides;
      for (int rank = 0; rank < size; ++rank) {
        job.network[rank].cut_off = random() % 2 == 0;
        sides.at(job.network[rank].cut_off ? 1 : 0).push_back(rank);
      }
      std::ranges::sort(sides, {}, &std::vector<int>::size);
      if (sides[0].size() == sides[1].size()) sides[1].clear();
      job.network.run(4 * window);
      CHECK(job.check_outcome() == sides[1]);
      job.network.heal();
      job.network.run(window);
      CHECK(job.check_outcome() == sides[1]);
      CHECK(job.disagreements == 0);
    }
  }

  TEST_CASE("no mix of crashes, freezes, partitions and late calls gives two groups or a hang") {
    unsigned carried_on = 0;
    for (unsigned seed = 0; seed < 2 * schedules; ++seed) {
      CAPTURE(seed);
      std::mt19937 random(seed);
      const int size = 2 + static_cast<int>(random() % 9);
      Recoveries job(size, seed, seed % 3 == 0 ? 30ms : 2ms, seed % 4 == 0 ? 100ms : window);
      if (seed % 5 < 2) job.add_replacement();
      for (auto strikes = 1 + (random() % 8); strikes != 0; --strikes) {
        strike(job, random, size);
        job.network.run(any_length(random));
      }
      job.network.run(long_enough);
      if (!job.check_outcome().empty()) ++carried_on;
      CHECK(job.disagreements == 0);
    }
    MESSAGE("a group went on in ", carried_on, " of ", 2 * schedules, " schedules");
    CHECK(carried_on > schedules);
  }

  TEST_CASE("a machine that was paused and cut off does not take its reset links for deaths") {
    for (const int size : {3, 5, 12}) {
      for (const bool most_have_died : {false, true}) {
        Recoveries job(size, 1, 3ms, window);
        job.network[0].cut_off = true;
        job.network[0].state = Network::State::frozen;
        job.network.run(window);
        for (int rank = 2; most_have_died && rank < size; ++rank) job.network.kill(rank);
        job.network.run(window);
        job.network.heal();
        job.network.thaw(0);
        job.network.run(long_enough);
        CHECK(job[0].phase == Recoveries::Phase::evicted);
        CHECK(std::ssize(job.check_outcome()) == (most_have_died ? 1 : size - 1));
      }
    }
  }

  TEST_CASE("a minimum of half the ranks lets both sides of a partition go on") {
    Recoveries job(4, 1, 3ms, window);
    job.min_ranks = 2;
    job.network[2].cut_off = job.network[3].cut_off = true;
    job.network.run(4 * window);
    CHECK(job.disagreements != 0);
    CHECK(job[0].group.members.ranks() == std::vector{0, 1});
    CHECK(job[3].group.members.ranks() == std::vector{2, 3});
  }

  TEST_CASE("a rank's messages, and the rounds, grow as the logarithm of the job") {
    for (int size = 10; size <= (sanitized ? 100 : 1000); size *= 10) check_growth(size);
  }
}

TEST_SUITE("simulation-large") {
  TEST_CASE("a rank's messages, and the rounds, are still few with 10,000 ranks") {
    check_growth(10000);
  }
}

}  // namespace test
