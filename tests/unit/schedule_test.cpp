// The algorithms on many ranks, over a network in which no message moves before its receive.

#include <array>
#include <bit>
#include <deque>
#include <map>
#include <set>

#include "host/algorithms/schedule.hpp"
#include "support/checks.hpp"
#include "support/sanitized.hpp"

namespace test {
namespace {

using tutti::core::Kind;
using tutti::host::RoundBuilder;
using tutti::host::Topology;

constexpr int root = 1;

std::uint32_t given(int rank, std::size_t i) {
  return static_cast<std::uint32_t>((i * 2654435761U) >> 3U) * static_cast<std::uint32_t>(rank + 1);
}

class Simulation {
 public:
  struct Rank {
    Rank(int rank, int size, Topology setting) : rounds(rank, size, setting) {}

    RoundBuilder rounds;
    tutti::core::Call call;
    std::vector<std::uint32_t> in;
    std::vector<std::uint32_t> out;
    tutti::host::CollectiveProgram schedule;
    std::array<int, 2> open{};  ///< Messages that this round and the next wait for.
    std::size_t round = 0;
    std::set<int> peers;
    std::size_t sent = 0;
  };

  /// `count` is a block's.
  Simulation(Kind kind, int size, std::size_t count, Topology setting = {})
      : kind_(kind), count_(count) {
    const std::size_t whole = count * static_cast<std::size_t>(size);
    for (int rank = 0; rank < size; ++rank) {
      Rank& r = ranks.emplace_back(rank, size, setting);
      r.in.resize(kind == Kind::reduce_scatter ? whole : count);
      r.out.resize(kind == Kind::all_gather ? whole : count);
      for (std::size_t i = 0; i < r.in.size(); ++i) r.in[i] = given(rank, i);
      if (kind == Kind::broadcast && rank == root) r.out = r.in;
      r.call = {.kind = kind,
                .type = tutti::DataType::uint32,
                .peer = root,
                .in = {as_bytes(std::span(r.in)).data(), r.in.size(), count},
                .out = {as_writable_bytes(std::span(r.out)).data(), r.out.size(), count}};
      r.rounds.work = &work_;
      r.rounds.call = &r.call;
      r.schedule.begin(r.rounds);
    }
    while (std::ranges::count_if(ranks, [&](Rank& r) { return advance(r); }) != 0) {
    }
    for (const Rank& r : ranks) REQUIRE_MESSAGE(!r.schedule, "a rank is stuck");
    for (const auto& [pair, lane] : lanes_) CHECK((lane.sends.empty() && lane.receives.empty()));
  }

  [[nodiscard]] bool right() const {
    const auto weights = static_cast<int>(ranks.size() * (ranks.size() + 1) / 2);
    const auto expected = [&](std::size_t rank, std::size_t i) {
      if (kind_ == Kind::broadcast) return given(root, i);
      if (kind_ == Kind::all_gather) return given(static_cast<int>(i / count_), i % count_);
      return given(weights - 1, kind_ == Kind::reduce_scatter ? (rank * count_) + i : i);
    };
    for (std::size_t rank = 0; rank < ranks.size(); ++rank) {
      if (kind_ == Kind::reduce && rank != root) continue;
      for (std::size_t i = 0; const std::uint32_t value : ranks[rank].out) {
        if (value != expected(rank, i++)) return false;
      }
    }
    return true;
  }

  std::deque<Rank> ranks;

 private:
  struct Waiting {
    RoundBuilder::Message message;
    int* open;
  };
  struct Lane {
    std::deque<Waiting> sends;
    std::deque<Waiting> receives;
  };

  bool advance(Rank& r) {
    if (!r.schedule || r.open.at(r.round % 2) != 0) return false;
    RoundBuilder& rounds = r.rounds;
    for (const auto& receive : rounds.receives) rounds.source(receive.peer) = receive.data;
    ++r.round;
    if (!r.schedule.next(rounds)) r.schedule.clear();
    const RoundBuilder::Copy copy = std::exchange(rounds.copy, {});
    std::copy_n(copy.from, copy.bytes, copy.to);
    for (const auto& send : rounds.sends) {
      r.sent += send.bytes;
      add(r, send, lanes_[{rounds.rank, send.peer}], &Lane::sends);
    }
    for (const auto& receive : rounds.receives) {
      add(r, receive, lanes_[{receive.peer, rounds.rank}], &Lane::receives);
    }
    return true;
  }

  static void add(Rank& r, const RoundBuilder::Message& message, Lane& lane,
                  std::deque<Waiting> Lane::* side) {
    int& open = r.open.at((r.round + (message.way == RoundBuilder::Way::send_ahead ? 1 : 0)) % 2);
    ++open;
    r.peers.insert(message.peer);
    (lane.*side).push_back({message, &open});
    if (lane.sends.empty() || lane.receives.empty()) return;
    const Waiting send = lane.sends.front();
    const Waiting receive = lane.receives.front();
    if (send.message.bytes != receive.message.bytes ||
        send.message.count != receive.message.count) {
      FAIL("a message does not fit its receive");
    }
    std::copy_n(send.message.data, send.message.bytes, receive.message.data);
    --*send.open;
    --*receive.open;
    lane.sends.pop_front();
    lane.receives.pop_front();
  }

  Kind kind_;
  std::size_t count_;
  tutti::core::WorkState work_;
  std::map<std::pair<int, int>, Lane> lanes_;
};

constexpr std::array kinds{Kind::all_reduce, Kind::reduce, Kind::reduce_scatter, Kind::all_gather,
                           Kind::broadcast};

}  // namespace

TEST_SUITE("unit") {
  TEST_CASE("every algorithm is right on any number of ranks, with no buffering") {
    for (const Kind kind : kinds) {
      for (const int size : {2, 3, 4, 7, 8, 9, 12, 16, 17, 31, 33}) {
        const bool blocks = kind == Kind::reduce_scatter || kind == Kind::all_gather;
        const int many = sanitized && size > 9 ? 7001 : 70001;
        for (const int count : {0, 1, 1000, blocks ? many / size : many}) {
          for (const Topology setting :
               {Topology{}, Topology{true, false}, Topology{false, true}}) {
            CHECK_MESSAGE(Simulation(kind, size, static_cast<std::size_t>(count), setting).right(),
                          "kind ", int(kind), ", ", size, " ranks, ", count, " elements");
          }
        }
      }
    }
  }

  TEST_CASE("a large group uses a few links a rank") {
    for (const Kind kind :
         {Kind::all_reduce, Kind::reduce_scatter, Kind::all_gather, Kind::broadcast}) {
      for (const std::size_t count : {1U, 400U}) {
        const Simulation simulation(kind, 100, count);
        CHECK(simulation.right());
        for (const auto& rank : simulation.ranks) CHECK(rank.peers.size() <= 2 * 7);
      }
    }
  }

  TEST_CASE("a large call sends no more than it must, in bounded scratch") {
    constexpr std::size_t bytes = std::size_t{9} << 20U;
    for (const Kind kind : kinds) {
      for (const std::size_t size : {2U, 3U, 9U}) {
        if (sanitized && size != 3) continue;
        const bool blocks = kind == Kind::reduce_scatter || kind == Kind::all_gather;
        const Simulation simulation(kind, static_cast<int>(size), bytes / 4 / (blocks ? size : 1));
        CHECK(simulation.right());
        const std::size_t once =
            blocks || kind == Kind::all_reduce ? bytes / size * (size - 1) : bytes;
        for (const auto& rank : simulation.ranks) {
          CHECK(rank.sent <= ((kind == Kind::all_reduce ? 2 : 1) * once) + 4096);
          CHECK(rank.rounds.scratch_held() <= std::size_t{6} << 20U);
        }
      }
    }
  }
}

}  // namespace test
