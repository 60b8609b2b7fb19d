#pragma once

// Checks that need no lock and no vendor call. An error is stored in the work's `validation_error`.

#include <span>

#include "core/work_state.hpp"

namespace tutti::core {

struct GroupInfo;

/// Checks a request and its per-call options, and adds it to the work as a Call. It is added even
/// if it is refused, because a refused collective still uses up its number.
void add_call(WorkState& work, const detail::Request& request, const Options& options);

/// The same for a call whose output is resizable. `request.out` is not used.
void add_resizing_call(WorkState& work, detail::Request request, const Resizable& out,
                       const Options& options);
/// The error that fails the group if `bytes` are more than the work's resizable output takes.
MaybeError check_arrival(const WorkState& work, std::size_t bytes);

/// What a call's buffers hold, besides its type.
struct Elements {
  std::size_t size;
  bool are_raw;  ///< As `Buffer::is_raw`.
  Memory memory;
};
/// Checks that the call can reduce in the way that the options say, and stores those. The usual
/// reductions skip this.
MaybeError take_arithmetic(Call& call, const Elements& elements, const Options& options);

/// Checks and stores the options that apply to a whole work: its streams, timeout and label.
void set_options(WorkState& work, const Options& options);

/// Checks the options of a whole batch, plan or replay.
void check_start_options(WorkState& work, const Options& options);
/// Checks the options of one entry of a batch.
void check_entry_options(WorkState& work, const Options& options);
/// Checks that the calls of a batch, or a lone call, can run together.
void check_together(WorkState& work);

/// Checks the peers given to `connect`.
void check_peers(WorkState& work, std::span<const int> peers);

/// Checks what is given to `allocate`.
void check_allocation(WorkState& work, std::size_t count, DataType type);
/// Checks the list given to `subgroup`.
MaybeError check_subgroup(const GroupInfo& parent, std::span<const std::size_t> ranks);
/// Checks the settings of a new group's communicator.
MaybeError check_nccl_options(const NcclOptions& options);

/// Stores `fault` as the work's `validation_error`, unless it already has one.
inline void refuse(WorkState& work, MaybeError fault) {
  if (fault && !work.validation_error) work.validation_error = std::move(fault);
}

}  // namespace tutti::core
