#pragma once

#include <vector>

#include "core/work_state.hpp"
#include "host/transport/transfer.hpp"

namespace tutti::host {

struct HostWork : core::BackendData {
  std::vector<Transfer> messages;  ///< Its sends, receives and connects.
  std::size_t open_parts = 0;  ///< Unfinished parts: one per message, and one for all collectives.
  std::size_t next_call = 0;   ///< Where to look for its next collective.
};

/// A group's works that have collectives left to run, in call order. The first one is running.
using CollectiveQueue = core::List<core::WorkState, core::InBackend>;

inline HostWork& host_work(const core::WorkState& work) {
  return core::backend_data<HostWork>(const_cast<core::WorkState&>(work));
}

}  // namespace tutti::host
