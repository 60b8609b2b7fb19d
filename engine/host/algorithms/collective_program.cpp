#include "host/algorithms/collective_program.hpp"

namespace tutti::host {

void CollectiveProgram::use_region(Region& region, const Topology& topology) {
  region_ = &region;
  local_ = std::make_unique<RegionCollective>(region);
  if (topology.machines() > 1)
    two_levels_ = std::make_unique<TwoLevels>(rounds_, topology, *local_);
}

void CollectiveProgram::begin() {
  if (region_ != nullptr) region_->set_call(*rounds_.call, core::block_count(*rounds_.call));
  if (rounds_.call->op == Op::premul_sum) [[unlikely]] {
    rounds_.call = &premultiplier_.begin(*rounds_.call);
    summed_ = false;
  }
  if (two_levels_) {
    schedule_ = two_levels_->begin(links_);
  } else if (local_) {
    local_->begin(*rounds_.call, rounds_.work->blocks);
  } else {
    links_.begin(rounds_);
  }
}

bool CollectiveProgram::next_premultiplied() {
  if (premultiplier_.scale_some()) return true;
  summed_ = summed_ || !next_round();
  return !summed_ || premultiplier_.round_some();
}

}  // namespace tutti::host
