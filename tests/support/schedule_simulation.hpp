#pragma once

// One call on many ranks, played by one thread. No message moves before its receive, and the ranks
// of a machine share a real Region.

#include <array>
#include <deque>
#include <map>
#include <optional>
#include <set>

#include "host/algorithms/collective_program.hpp"
#include "os/shared_memory.hpp"
#include "support/checks.hpp"

namespace test {

inline constexpr int simulated_root = 1;

struct SimulatedGroup {
  int size;
  std::vector<int> machine_of{};  ///< Empty for a group with no regions.
  bool reproducible = false;
  bool is_crowded = false;
  bool counts_writes = false;
  std::size_t region_bytes = 0;  ///< 0 for as much as the ranks can use.
};

struct SimulatedCall {
  tutti::core::Kind kind;
  int count;  ///< Of a block.
  tutti::Op op = tutti::Op::sum;
};

template <class T>
class ScheduleSimulation {
  using RoundBuilder = tutti::host::RoundBuilder;
  using Region = tutti::host::Region;
  using Shape = tutti::core::Shape;
  using Root = tutti::core::Root;

 public:
  struct Rank {
    Rank(int rank, const SimulatedGroup& group) : rounds(rank, group.size, group.reproducible) {}

    RoundBuilder rounds;
    tutti::core::Call call;
    std::vector<T> in;
    std::vector<T> out;
    std::optional<Region> region;
    tutti::host::CollectiveProgram program{rounds};
    std::array<int, 2> open{};  ///< Messages that this round and the next wait for.
    std::size_t round = 0;
    bool finished = false;

    std::set<int> peers;
    std::size_t sent = 0;
    std::size_t written = 0;  ///< Bytes, to the region's buffers.
    int waits = 0;            ///< For steps of the region.
  };

  ScheduleSimulation(const SimulatedGroup& group, SimulatedCall call)
      : ScheduleSimulation(group, std::vector(static_cast<std::size_t>(group.size), call)) {}

  /// With a call for each rank. It runs until no rank can go on.
  ScheduleSimulation(const SimulatedGroup& group, const std::vector<SimulatedCall>& calls)
      : counts_writes_(group.counts_writes) {
    for (int rank = 0; rank < group.size; ++rank) ranks.emplace_back(rank, group);
    if (!group.machine_of.empty()) make_regions(group);
    for (std::size_t rank = 0; rank < ranks.size(); ++rank) begin(ranks[rank], calls[rank]);
    while (std::ranges::count_if(ranks, [&](Rank& r) { return advance(r); }) != 0) {
    }
    for (Rank& r : ranks) mismatches += r.region && r.region->mismatch() ? 1 : 0;
  }

  /// Whether all ranks have finished with the right result, and no message is left.
  [[nodiscard]] bool right() const {
    const tutti::core::Call& call = ranks.front().call;
    std::vector<double> reduced(tutti::core::traits(call.kind).reduces ? call.in.count : 0);
    for (const Rank& r : ranks) {
      for (std::size_t i = 0; i < reduced.size(); ++i) reduced[i] += given(r.rounds.rank, i);
    }
    const auto is_idle = [](const auto& entry) {
      return entry.second.sends.empty() && entry.second.receives.empty();
    };
    return mismatches == 0 && std::ranges::all_of(links_, is_idle) &&
           std::ranges::all_of(ranks, [&](const Rank& r) { return has_result(r, reduced); });
  }

  std::deque<Rank> ranks;
  int mismatches = 0;

 private:
  struct Waiting {
    RoundBuilder::Message message;
    tutti::core::Kind kind;
    int* open;
  };
  struct Link {
    std::deque<Waiting> sends;
    std::deque<Waiting> receives;
  };

  /// Small enough for all sums to be exact.
  static float given(int rank, std::size_t i) {
    const auto mixed =
        static_cast<std::uint32_t>((i + (static_cast<std::size_t>(rank) * 7919)) * 2654435761U);
    return static_cast<float>(mixed >> (sizeof(T) == 2 ? 30U : 16U));
  }

  void make_regions(const SimulatedGroup& group) {
    const tutti::host::Topology& topology = topology_.emplace(group.machine_of);
    for (int machine = 0; machine < topology.machines(); ++machine) {
      const auto size = static_cast<int>(topology.ranks_on(machine).size());
      const std::size_t bytes =
          group.region_bytes != 0 ? group.region_bytes : Region::ample_bytes(size);
      constexpr auto pages = tutti::os::Pages::on_demand;
      const std::span memory =
          memory_.emplace_back(tutti::os::reserve_shared_memory(bytes, pages), bytes, bytes, pages)
              .bytes();
      REQUIRE(Region::capacity_in(memory.size(), size) != 0);
      REQUIRE(Region::create(memory, size, 1, group.is_crowded));
      for (int local_rank = 0; const int rank : topology.ranks_on(machine)) {
        Rank& r = ranks[static_cast<std::size_t>(rank)];
        r.program.use_region(r.region.emplace(memory, local_rank++, size, 0), topology);
      }
    }
  }

  void begin(Rank& r, const SimulatedCall& call) {
    const tutti::core::KindTraits& kind = tutti::core::traits(call.kind);
    const bool at_root = r.rounds.rank == simulated_root;
    const auto each = static_cast<std::size_t>(call.count);
    const auto length = [&](Shape shape, Root only_at_root) -> std::size_t {
      if (shape == Shape::unused || (kind.root == only_at_root && !at_root)) return 0;
      return shape == Shape::equal ? each * ranks.size() : each;
    };
    r.in.resize(length(kind.in, Root::in));
    r.out.resize(length(kind.out, Root::out));
    for (std::size_t i = 0; i < r.in.size(); ++i) r.in[i] = T(given(r.rounds.rank, i));
    if (kind.root == Root::neither && at_root) r.out = r.in;
    const std::span in = as_bytes(std::span(kind.root == Root::neither ? r.out : r.in));
    r.call = {.kind = call.kind,
              .type = tutti::data_type_of<T>,
              .op = call.op,
              .peer = simulated_root,
              .in = {in.data(), r.in.size(), std::min(each, r.in.size())},
              .out = {as_writable_bytes(std::span(r.out)).data(), r.out.size(),
                      std::min(each, r.out.size())}};
    r.rounds.work = &work_;
    r.rounds.call = &r.call;
    r.program.begin();
  }

  [[nodiscard]] bool has_result(const Rank& r, const std::vector<double>& reduced) const {
    const tutti::core::KindTraits& kind = tutti::core::traits(r.call.kind);
    const std::size_t each = r.call.out.each;
    const std::size_t own_block =
        kind.in == Shape::equal ? static_cast<std::size_t>(r.rounds.rank) * each : 0;
    const double divisor = r.call.op == tutti::Op::avg ? static_cast<double>(ranks.size()) : 1;
    for (std::size_t i = 0; i < r.out.size(); ++i) {
      const int from = kind.out == Shape::equal ? static_cast<int>(i / each) : simulated_root;
      const float expected = kind.reduces ? static_cast<float>(reduced[own_block + i] / divisor)
                                          : given(from, own_block + (i % each));
      if (static_cast<float>(r.out[i]) != expected) return false;
    }
    return r.finished;
  }

  /// Builds the next round, and counts what that writes to the rank's free buffer.
  bool next(Rank& r) const {
    if (!counts_writes_ || !r.region) return r.program.next();
    constexpr std::uint32_t unwritten = 0xffffffff;
    const std::size_t capacity = r.region->capacity();
    const std::span words(reinterpret_cast<std::uint32_t*>(r.region->outgoing(capacity)),
                          capacity / sizeof unwritten);
    std::ranges::fill(words, unwritten);
    const bool more = r.program.next();
    r.written += capacity - (sizeof unwritten *
                             static_cast<std::size_t>(std::ranges::count(words, unwritten)));
    return more;
  }

  bool advance(Rank& r) {
    if (r.finished || r.open.at(r.round % 2) != 0) return false;
    if (r.region && !r.region->poll()) {
      r.region->prepare_to_sleep();
      return false;
    }
    RoundBuilder& rounds = r.rounds;
    for (const auto& receive : rounds.receives) rounds.source(receive.peer) = receive.data;
    ++r.round;
    r.finished = !next(r);
    r.waits += r.region && r.region->is_waiting() ? 1 : 0;
    const RoundBuilder::Copy copy = std::exchange(rounds.copy, {});
    tutti::host::copy_bytes(copy.from, copy.bytes, copy.to);
    for (const auto& send : rounds.sends) {
      r.sent += send.bytes;
      add(r, send, links_[{rounds.rank, send.peer}], &Link::sends);
    }
    for (const auto& receive : rounds.receives)
      add(r, receive, links_[{receive.peer, rounds.rank}], &Link::receives);
    return true;
  }

  void add(Rank& r, const RoundBuilder::Message& message, Link& link,
           std::deque<Waiting> Link::* side) {
    int& open = r.open.at((r.round + (message.way == RoundBuilder::Way::send_ahead ? 1 : 0)) % 2);
    ++open;
    r.peers.insert(message.peer);
    (link.*side).push_back({message, r.call.kind, &open});
    if (link.sends.empty() || link.receives.empty()) return;
    const Waiting send = link.sends.front();
    const Waiting receive = link.receives.front();
    link.sends.pop_front();
    link.receives.pop_front();
    --*send.open;
    if (send.kind != receive.kind || send.message.bytes != receive.message.bytes ||
        send.message.count != receive.message.count) {
      ++mismatches;
      return;
    }
    std::copy_n(send.message.data, send.message.bytes, receive.message.data);
    --*receive.open;
  }

  bool counts_writes_;
  tutti::core::WorkState work_;
  std::optional<tutti::host::Topology> topology_;
  std::vector<tutti::os::SharedMemory> memory_;
  std::map<std::pair<int, int>, Link> links_;
};

}  // namespace test
