#pragma once

#include <cstdint>
#include <span>

#include "core/lock.hpp"
#include "core/work_state.hpp"

namespace tutti::core {

class Pollable;

/// Runs one group's operations on one kind of memory. Called with the lock held.
class Backend {
 public:
  virtual ~Backend() = default;

  /// Starts a pending work, and must finish it eventually. It may release the lock meanwhile.
  virtual void start(Lock& lock, WorkState& work) = 0;
  /// What any thread may poll to advance the pending works; null if only the loop may.
  [[nodiscard]] virtual Pollable* pollable() const { return nullptr; }
  /// Adds to `work` the calls that connect to `peers`, or to all ranks. Needs no lock.
  virtual void plan_connect(WorkState& work, std::span<const int> peers, bool everyone) = 0;

  /// Takes back a work if it has had no effect on any rank. Returns true if it did so.
  virtual bool withdraw(WorkState& work) = 0;
  /// Adds to a timeout's cause what the work was waiting for.
  virtual void explain(const WorkState& work, ErrorInfo& cause) const = 0;
  /// Whether `work.calls[call]` of a pending work is a send or a receive that has not finished.
  [[nodiscard]] virtual bool waits_for_message(const WorkState& work, std::size_t call) const {
    return is_message(work.calls[call].kind);
  }
  /// Ends a work of a failed group although its buffers are still in use.
  virtual void give_up(WorkState& work) = 0;

  /// An operation has failed, whether or not it had been started.
  virtual void note_failed(const WorkState& /*work*/) {}
  /// The handle of a pending work was dropped. The program may free the buffers once this returns.
  virtual void let_go(Lock& /*lock*/, const WorkState& /*work*/) {}

  /// The group has failed. Host buffers must be out of use when this returns.
  virtual void fail() = 0;
  /// A rank has left the group cleanly.
  virtual void note_departure() = 0;

  /// The group has no works left, and will get none.
  virtual void close() = 0;
  /// Whether everything has been sent and freed after `close`.
  [[nodiscard]] virtual bool closed() = 0;
};

/// What a poll found, from least to most demanding.
enum class Activity : std::uint8_t {
  idle,      ///< Nothing is pending.
  waiting,   ///< Something is pending, and the source will wake the loop when it can advance.
  polling,   ///< Something is pending that only another poll can see.
  due,       ///< Something is expected at any moment, so it is worth spinning for.
  advanced,  ///< Something happened.
};

/// Something that the loop's progress task polls. Called with the lock held.
class Pollable {
 public:
  /// Does a bounded amount of work. It may release the lock meanwhile.
  virtual Activity poll(Lock& lock) = 0;
  /// Polling is about to stop. If anything is pending, arrange to wake the loop. Otherwise leave no
  /// wait on the loop, so that it can run out of work.
  virtual void prepare_to_sleep() = 0;
  /// The latest time for another poll, as of the last one.
  [[nodiscard]] virtual TimePoint poll_by() const { return never; }
  /// The loop is running on processor `cpu`. Returns whether another rank last ran there too.
  virtual bool shares_cpu(int /*cpu*/) { return false; }

 protected:
  ~Pollable() = default;
};

}  // namespace tutti::core
