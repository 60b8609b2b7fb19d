#include "host/region_setup.hpp"

#include <algorithm>
#include <bit>
#include <vector>

#include "os/machine.hpp"

namespace tutti::host {

bool RegionSetup::offer_memory() {
  // Going past a container's limit ends in the OOM killer, not in an error, so stay far below it.
  static const std::size_t limit = std::bit_floor(os::memory_limit() / 8);
  os::UniqueFd file;
  for (std::size_t bytes = std::min(Region::ample_bytes(size()), limit);
       !memory_ && Region::capacity_in(bytes, size()) != 0; bytes /= 2) {
    file = os::reserve_shared_memory(bytes, os::Pages::on_demand);
    if (file) memory_ = {file, bytes, bytes, os::Pages::on_demand};
  }
  if (!memory_ ||
      !Region::create(memory_.bytes(), size(), group_.id, group_.runtime().oversubscribed)) {
    return false;
  }
  return std::ranges::all_of(neighbours_.subspan(1), [&](int rank) {
    return transport_.channel(group_.world_rank(rank)).send_file(file);
  });
}

bool RegionSetup::attach() {
  if (!leads()) memory_ = transport_.take_region(group_.world_rank(neighbours_[0]), group_.id);
  if (Region::capacity_in(memory_.bytes().size(), size()) == 0) return false;
  region_.emplace(memory_.bytes(), place_.local_rank, size(), transport_.doorbell().name());
  return true;
}

// The first rank offers the memory only once all others are waiting for it.
RegionSetup::Task RegionSetup::run(RoundBuilder& r) {
  const std::size_t count = core::block_count(*r.call);
  // By local rank, 1 while all is well. Only the first rank uses more than the first entry.
  std::vector<std::byte> votes(neighbours_.size(), std::byte{1});
  std::byte& verdict = votes.front();
  const auto all_is_well = [&] { return std::ranges::count(votes, std::byte{0}) == 0; };
  const auto collect = [&] {
    if (!leads()) return r.send(neighbours_[0], &verdict, 1, count);
    for (std::size_t i = 1; i < votes.size(); ++i) r.receive(neighbours_[i], &votes[i], 1, count);
  };
  const auto announce = [&] {
    if (!leads()) return r.receive(neighbours_[0], &verdict, 1, count);
    for (const int rank : neighbours_.subspan(1)) r.send(rank, &verdict, 1, count);
  };
  const auto vote = [&](bool well) { verdict = well ? std::byte{1} : std::byte{0}; };

  vote(transport_.open_doorbell());
  collect();
  co_await RoundBuilder::exchange();
  if (leads()) vote(all_is_well() && offer_memory());
  announce();
  co_await RoundBuilder::exchange();
  vote(all_is_well() && attach());
  collect();
  co_await RoundBuilder::exchange();
  vote(all_is_well());
  if (leads() && topology_.machines() > 1) {
    Lane lane(topology_, r.rank);
    lane.begin(r, {.kind = core::Kind::all_reduce,
                   .op = Op::min,
                   .in = {&verdict, 1, 1},
                   .out = {&verdict, 1, 1}});
    while (lane.next(r)) co_await RoundBuilder::exchange();
  }
  announce();
  co_await RoundBuilder::exchange();
  if (!all_is_well()) close();
}

}  // namespace tutti::host
