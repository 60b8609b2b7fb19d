#pragma once

#include <utility>

#include "core/signature.hpp"
#include "host/algorithms/schedule.hpp"
#include "host/algorithms/topology.hpp"

namespace tutti::host {

/// Runs collectives between machines, among the ranks that have this rank's local rank. Every
/// machine must have one. In a lane, a rank's number is its machine's.
class Lane {
 public:
  Lane(const Topology& topology, int rank)
      : topology_(topology),
        place_(topology.place_of(rank)),
        rounds_(place_.machine, topology.machines(), false) {}

  /// Starts `call` as a part of the group's call in `group`.
  void begin(const RoundBuilder& group, const core::Call& call) {
    call_ = call;
    rounds_.work = group.work;
    rounds_.call = &call_;
    rounds_.receives.clear();
    rounds_.copy = {};
    program_.clear();
    program_.begin(rounds_);
  }

  /// Adds the next round to `group`. Returns false if the call is complete.
  bool next(RoundBuilder& group) {
    for (const RoundBuilder::Message& receive : rounds_.receives)
      rounds_.source(receive.peer) = group.source(rank_on(receive.peer));
    rounds_.clear();
    if (!program_.next(rounds_)) return false;
    // The messages carry the count of the group's call, since that is what ranks compare.
    const auto in_group = [&](RoundBuilder::Message message) {
      message.peer = rank_on(message.peer);
      message.count = core::block_count(*group.call);
      return message;
    };
    for (const auto& send : rounds_.sends) group.sends.push_back(in_group(send));
    for (const auto& receive : rounds_.receives) group.receives.push_back(in_group(receive));
    group.copy = std::exchange(rounds_.copy, {});
    return true;
  }

 private:
  [[nodiscard]] int rank_on(int machine) const {
    return topology_.rank_at({machine, place_.local_rank});
  }

  const Topology& topology_;
  Topology::Place place_;
  core::Call call_;
  RoundBuilder rounds_;
  LinkProgram program_;
};

}  // namespace tutti::host
