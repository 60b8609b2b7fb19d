#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "core/ops/call.hpp"
#include "core/ops/resizable_output.hpp"
#include "core/util/error_info.hpp"
#include "core/util/list.hpp"
#include "core/util/time.hpp"
#include "tutti/call_site.hpp"
#include "tutti/detail/work_ref.hpp"

namespace tutti::core {

class Runtime;
class Backend;
using detail::WorkRef;

enum class WorkKind : std::uint8_t {
  operation,  ///< Moves data, so ending it early fails its group.
  wait,       ///< Only waits, and is safe to end early: flush, failed, ordered_before.
  lifecycle,  ///< Run by a Task, which must be interrupted: join, split, recover, shutdown.
  local,      ///< Ends by itself, and is safe to end early: allocate, stream_done, event_done.
};

/// How an operation relates to a CUDA graph.
enum class GraphMode : std::uint8_t {
  plain,
  captured,   ///< Its calls are recorded in the caller's graph, and do not run now.
  planned,    ///< Its calls are recorded in a Plan's graph, and do not run now.
  replayed,   ///< It launches a graph, and holds its own group's calls in that graph.
  companion,  ///< It holds another group's calls in a replayed graph, and launches nothing.
};

/// Is called when a work ends for any reason, and when a lifecycle work is interrupted. The lock is
/// held, and `done` is not set yet.
class CompletionHook {
 public:
  virtual void on_complete(WorkState& work) = 0;
  /// Whether another thread is using something that the caller of a `local` work owns, such as a
  /// CUDA event. If so, the work should not end yet.
  [[nodiscard]] virtual bool is_using(const WorkState& /*work*/) const { return false; }

 protected:
  ~CompletionHook() = default;
};

/// A backend's own data for a work. It stays with the pooled WorkState, and is reused.
struct BackendData {
  virtual ~BackendData() = default;
};

// Tags for the intrusive lists that a work can be in.
struct InRuntime;
struct InGroup;
struct InBackend;
struct PendingRelease;

/// The part of a work that starts afresh each time the state is reused.
struct WorkFields {
  // Set before the work is pending, and constant from then on.
  std::shared_ptr<GroupState> group;
  WorkKind work_kind = WorkKind::operation;
  Memory memory = Memory::host;
  /// May still change to `captured`, under the lock, before the call that starts the work returns.
  GraphMode graph_mode = GraphMode::plain;
  std::string_view name;
  CallSite where;
  Stream after;
  Stream on;
  Duration timeout{};
  MaybeError validation_error;
  // These two are kept alive by `owners`.
  const ResizableOutput* resizable = nullptr;
  BackendData* custom_launch = nullptr;  ///< An `nccl::CustomLaunch`.
  bool internal = false;       ///< The program does not await it, so its failure is not tracked.
  bool is_shutdown = false;    ///< Dropping the handle of a shutdown acts like `detach()`.
  bool is_subgroup = false;    ///< The failure of `group`, the parent, interrupts it.
  bool ended_in_call = false;  ///< It has succeeded without ever being pending.

  // Guarded by the runtime's lock.
  Backend* backend = nullptr;
  CompletionHook* completion_hook = nullptr;
  std::uint64_t sequence = 0;  ///< Call order across the engine.
  TimePoint started;
  TimePoint ended;  ///< The backend may set this, to save reading the clock again.
  TimePoint deadline = never;
  std::uint64_t profiler_range = 0;
  MaybeError deadline_error;  ///< The error at the deadline, if not a plain `timed_out`.
  bool interrupted = false;   ///< A `lifecycle` or `local` work has been told to stop.
  bool dropped = false;
  bool needs_loop = false;  ///< No `sync()` is going to poll for it.
  Error earlier_error;      ///< For a flush: the first failure among the works that it waits for.
  /// From `cancel_on`. Destroying it may wait for a thread that wants the lock.
  std::shared_ptr<const void> stop_callback;
  detail::Waiter* first_waiter = nullptr;
  detail::Waiter* last_waiter = nullptr;

  // Constant once `done` is set.
  Error error;
  /// The work's result, or the graph that it replays. It may be destroyed with the lock held.
  std::shared_ptr<void> value;
};

/// The state of one work. Any thread that holds the runtime's lock may end it.
struct WorkState : WorkFields,
                   Hook<InRuntime>,
                   Hook<InGroup>,
                   Hook<InBackend>,
                   Hook<PendingRelease> {
  static constexpr std::size_t max_label = 63;
  static constexpr std::size_t waiter_storage_size = 320;

  /// "all_reduce #12 [label]".
  [[nodiscard]] std::string title() const;
  /// "all_reduce #12 [label] on 'world': " and the cause.
  [[nodiscard]] Error make_error(const ErrorInfo& cause, bool buffers_released = true) const;

  /// What a forked child gets from a work of its parent.
  [[nodiscard]] Error forked_error() const;

  /// Rank `rank`'s block of a buffer that has one for each rank.
  template <class Byte>
  [[nodiscard]] Block block(const BufferArg<Byte>& arg, int rank) const noexcept {
    const auto index = static_cast<std::size_t>(rank);
    return arg.layout == arg.no_layout ? Block{index * arg.each, arg.each}
                                       : blocks[arg.layout + index];
  }

  void add_waiter(detail::Waiter& waiter) noexcept {
    waiter.next = nullptr;
    (first_waiter == nullptr ? first_waiter : last_waiter->next) = &waiter;
    last_waiter = &waiter;
  }

  /// Removes the waiters for which `takes` returns true. `takes` may link those into another list.
  template <class Function>
  void remove_waiters(const Function& takes) {
    for (detail::Waiter* next = std::exchange(first_waiter, nullptr); next != nullptr;) {
      detail::Waiter& waiter = *std::exchange(next, next->next);
      if (!takes(waiter)) add_waiter(waiter);
    }
  }

  /// Clears the state for another work, but keeps its allocations.
  void reset() noexcept;
  /// Makes this the work of a call from `make_plain_call`. It must never have been pending.
  [[gnu::always_inline]] void reuse(const Call& call, CallSite new_where) noexcept {
    Call& own = calls.front();
    own.kind = call.kind;
    own.type = call.type;
    own.op = call.op;
    own.peer = call.peer;
    own.in = {call.in.data, call.in.count, call.in.each};
    own.out = {call.out.data, call.out.count, call.out.each};
    own.number = call.number;
    name = traits(call.kind).name;
    where = new_where;
    label.clear();
    observed.store(false, std::memory_order_relaxed);
  }

  std::shared_ptr<Runtime> runtime;
  std::atomic<int> references = 0;
  std::atomic<bool> done = false;
  std::atomic<bool> released = false;
  std::atomic<bool> observed = false;  ///< Somebody has waited for it, or is waiting.

  std::string label;
  std::vector<Call> calls;
  std::vector<Block> blocks;
  std::vector<Block> scratch;  ///< Temporary space for validation.
  std::vector<std::shared_ptr<const void>> owners;
  std::array<std::unique_ptr<BackendData>, 2> backend_data_slots;  ///< Indexed by Memory.

  std::atomic<bool> waiter_storage_taken = false;
  alignas(std::max_align_t) std::array<std::byte, waiter_storage_size> waiter_storage{};
};

template <class T>
[[gnu::cold, gnu::noinline]] void make_backend_data(std::unique_ptr<BackendData>& slot) {
  slot = std::make_unique<T>();
}

/// The data that the work's backend keeps for it, created on first use.
template <class T>
T& backend_data(WorkState& work) {
  auto& slot = work.backend_data_slots[static_cast<std::size_t>(work.memory)];
  if (!slot) make_backend_data<T>(slot);
  return static_cast<T&>(*slot);
}

}  // namespace tutti::core
