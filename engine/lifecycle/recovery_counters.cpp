#include "lifecycle/recovery_counters.hpp"

#include <algorithm>

namespace tutti::lifecycle {

RecoveryCounters::RecoveryCounters(const core::GroupState* old) {
  if (old != nullptr) {
    const core::Sequencer& order = old->sequencer();
    own_.front() = static_cast<std::uint64_t>(old->rank) + 1;
    for (std::uint64_t sender = 0; const core::Counts& counts : order.delivered()) {
      ++sender;
      if (counts != core::Counts{}) own_.insert(own_.end(), {sender, counts[0], counts[1]});
    }
    limits_ = {old->members.size(), 0, ~order.completed()[0], ~order.completed()[1]};
  }
  limits_[1] = own_.size();
}

std::pair<std::span<std::uint64_t>, std::span<std::uint64_t>> RecoveryCounters::blocks(
    const core::GroupInfo& group) {
  const std::size_t length = limits_[1];
  all_.resize(length * group.members.size());
  const auto own = std::span(all_).subspan(length * static_cast<std::size_t>(group.rank), length);
  std::ranges::copy(own_, own.begin());
  return {all_, own};
}

Recovery RecoveryCounters::result(const core::GroupInfo& group) const {
  const auto [old_size, length, not_host, not_device] = limits_;
  Recovery recovery;
  recovery.generation = group.generation;
  recovery.new_ranks.assign(old_size, no_rank);
  recovery.delivered.resize(old_size);
  if (old_size != 0) recovery.completed = {~not_host, ~not_device};
  for (int rank = 0; rank < group.size(); ++rank) {
    const auto block = std::span(all_).subspan(length * static_cast<std::size_t>(rank), length);
    recovery.old_ranks.push_back(block.front() == 0 ? no_rank
                                                    : static_cast<int>(block.front()) - 1);
    if (block.front() == 0) continue;
    recovery.new_ranks.at(block.front() - 1) = rank;
    for (std::size_t at = 1; at + 2 < length && own_.front() != 0; at += 3) {
      if (block[at] == own_.front())
        recovery.delivered[block.front() - 1] = {block[at + 1], block[at + 2]};
    }
  }
  return recovery;
}

}  // namespace tutti::lifecycle
