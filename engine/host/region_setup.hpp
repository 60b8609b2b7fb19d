#pragma once

#include <optional>

#include "core/group_state.hpp"
#include "host/algorithms/lane.hpp"
#include "host/region/region.hpp"
#include "host/transport/transport.hpp"

namespace tutti::host {

/// Gives a group a Region on each of its machines, or else on none. A machine's first rank makes
/// the memory, and passes it over its links to the others there. No later group uses that memory,
/// so a rank that has been left behind can do no harm with it.
class RegionSetup {
 public:
  struct Frames {
    static constexpr bool passes_exceptions_on = true;
  };
  /// Builds rounds, as a Schedule does.
  using Task = core::BasicTask<Frames>;

  RegionSetup(const core::GroupState& group, Transport& transport, const Topology& topology)
      : group_(group),
        transport_(transport),
        topology_(topology),
        place_(topology.place_of(group.rank)),
        neighbours_(topology.ranks_on(place_.machine)) {}

  /// All ranks run this before their first collective, which must be in `r`.
  Task run(RoundBuilder& r);
  /// Null if the group has none.
  [[nodiscard]] Region* region() noexcept { return region_ ? &*region_ : nullptr; }
  void close() noexcept {
    region_.reset();
    memory_ = {};
  }

 private:
  [[nodiscard]] bool leads() const noexcept { return place_.local_rank == 0; }
  [[nodiscard]] int size() const noexcept { return static_cast<int>(neighbours_.size()); }
  /// Makes the memory, and passes it to all others on the machine.
  bool offer_memory();
  bool attach();

  const core::GroupState& group_;
  Transport& transport_;
  const Topology& topology_;
  const Topology::Place place_;
  const std::span<const int> neighbours_;
  os::SharedMemory memory_;
  std::optional<Region> region_;
};

}  // namespace tutti::host
