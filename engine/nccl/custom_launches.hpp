#pragma once

// Device collectives whose NCCL calls are not known until their turn in the launch order.

#include <functional>
#include <span>
#include <vector>

#include "core/work_state.hpp"
#include "nccl/driver/driver.hpp"

struct ncclComm;  // NOLINT(readability-identifier-naming): what ncclComm_t points to

namespace tutti::nccl {

/// Takes the place of `enqueue` for one work.
class CustomLaunch : public core::BackendData {
 public:
  /// May block. Needs a ContextGuard, and not the lock.
  virtual Status run(core::WorkState& work, StreamHandle stream) = 0;
  /// The work is about to succeed. Returns an error if it should fail alone. Needs the lock.
  virtual core::MaybeError conclude(core::WorkState& /*work*/) { return {}; }

  core::MaybeError group_failure;  ///< `run` sets it to fail the group.
};

/// Null for an ordinary work. It is valid until the work's buffers are released.
inline CustomLaunch* custom_launch(const core::WorkState& work) {
  return static_cast<CustomLaunch*>(work.custom_launch);
}

// Each of these prepares a work that has its call, and has not been submitted.
void lend_at_launch(core::WorkState& work, std::function<int(ncclComm*, StreamHandle)> function);
void allocate_at_launch(core::WorkState& work);
void learn_counts_at_launch(core::WorkState& work);

}  // namespace tutti::nccl
