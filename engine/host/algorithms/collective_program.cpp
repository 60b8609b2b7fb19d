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
    return;
  }
  // A call that the region cannot run takes one step there, in which the ranks compare their calls.
  static constexpr core::Call barrier{.kind = core::Kind::barrier};
  const core::Call& call = *rounds_.call;
  in_region_ = local_ != nullptr;
  over_links_ = !in_region_ || core::is_scan(call.kind) || call.op == core::function_op;
  if (in_region_) local_->begin(over_links_ ? barrier : call, rounds_.work->blocks);
  if (over_links_) links_.begin(rounds_);
}

bool CollectiveProgram::next_premultiplied() {
  if (premultiplier_.scale_some()) return true;
  summed_ = summed_ || !next_round();
  return !summed_ || premultiplier_.round_some();
}

}  // namespace tutti::host
