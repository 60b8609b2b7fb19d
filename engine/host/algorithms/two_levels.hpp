#pragma once

#include <vector>

#include "host/algorithms/lane.hpp"
#include "host/region/region_collective.hpp"

namespace tutti::host {

/// Runs the collectives of a group that spans machines: within each machine through its Region,
/// between machines in lanes, and within each machine again.
///
/// Every call starts with a step in the region, and then the first rank of each machine receives
/// from that of the next machine. So ranks whose calls differ notice it, whichever algorithms they
/// have picked.
class TwoLevels : public FrameOwner {
 public:
  TwoLevels(RoundBuilder& rounds, const Topology& topology, RegionCollective& local);

  /// Returns the algorithm for `rounds.call`. A call that gains nothing from two levels runs in
  /// `flat`.
  Schedule begin(LinkProgram& flat);

 private:
  static Schedule barrier(TwoLevels& self);
  static Schedule broadcast(TwoLevels& self);
  /// For `all_reduce` and `reduce`.
  static Schedule reduce(TwoLevels& self);
  // These two need the same number of ranks on each machine.
  static Schedule all_gather(TwoLevels& self);
  static Schedule reduce_scatter(TwoLevels& self);
  static Schedule over_links(TwoLevels& self);

  void begin_local(const core::Call& call);
  /// Starts a `_v` form whose layout is `slices_`.
  void begin_local_on_slices(const core::Call& call);
  /// Starts to bring the reduced slices, each in its `slice.in`, to the ranks that get the result.
  void begin_handing_out(core::Call slice, const core::BufferArg<std::byte>& whole);
  /// Divides `count` elements of `width` bytes among the lanes, and returns this rank's slice.
  core::Block cut_slices(std::size_t count, std::size_t width);
  [[nodiscard]] bool has_slice() const noexcept { return place_.local_rank < lanes_; }
  /// The rank whose block is at `position` when blocks are sorted by lane, and then by machine.
  [[nodiscard]] std::size_t rank_in_lane_order(std::size_t position) const;

  RoundBuilder& rounds_;
  const Topology& topology_;
  const Topology::Place place_;
  RegionCollective& local_;
  Lane lane_;
  LinkProgram* flat_ = nullptr;
  core::Call local_call_;
  std::vector<core::Block> slices_;  ///< By local rank.
  int lanes_ = 1;                    ///< How many of them take part.
};

}  // namespace tutti::host
