#pragma once

#include <cstdint>
#include <span>

#include "core/lock.hpp"
#include "core/work_state.hpp"

namespace tutti::core {

/// Runs one group's operations on one kind of memory. Called with the lock held.
class Backend {
 public:
  virtual ~Backend() = default;

  /// Takes a pending work, to finish it in the end. It may let go of the lock meanwhile.
  virtual void start(Lock& lock, WorkState& work) = 0;
  /// Adds the calls that open the paths to `peers`, or to everyone. Needs no lock.
  virtual void plan_connect(WorkState& work, std::span<const int> peers, bool everyone) = 0;

  /// Takes back a work that has had no effect anywhere, and says whether it could.
  virtual bool withdraw(WorkState& work) = 0;
  /// Adds to a timeout's cause what the work was waiting for.
  virtual void explain(const WorkState& work, ErrorInfo& cause) const = 0;
  /// Whether that call of a pending work is a send or a receive that has not finished.
  [[nodiscard]] virtual bool waits_for_message(const WorkState& work, std::size_t call) const {
    return is_message(work.calls[call].kind);
  }
  /// Ends a work of a failed group although its buffers are still in use.
  virtual void give_up(WorkState& work) = 0;

  /// An operation has failed, whether or not it had been started.
  virtual void note_failed(const WorkState& /*work*/) {}
  /// A pending work has been dropped, and its caller may free the buffers once this returns.
  virtual void let_go(Lock& /*lock*/, const WorkState& /*work*/) {}

  /// The group has failed. Host buffers must be out of use when this returns.
  virtual void fail() = 0;
  /// A rank has said goodbye.
  virtual void note_departure() = 0;

  /// The group has no works left, and will get none.
  virtual void close() = 0;
  /// Since `close`, everything has been sent and freed.
  [[nodiscard]] virtual bool closed() = 0;
};

/// What a poll found, from least to most demanding.
enum class Activity : std::uint8_t {
  idle,      ///< Nothing is pending.
  waiting,   ///< Something is pending, and the source will wake the loop when it can advance.
  polling,   ///< Something is pending that only another poll can see.
  advanced,  ///< Something happened.
};

/// Something that the loop's progress task polls. Called with the lock held.
class Pollable {
 public:
  /// Does a bounded amount of work. It may let go of the lock meanwhile.
  virtual Activity poll(Lock& lock) = 0;
  /// Polling stops for now: arrange to wake the loop, or hold nothing on it if idle.
  virtual void prepare_to_sleep() = 0;

 protected:
  ~Pollable() = default;
};

}  // namespace tutti::core
