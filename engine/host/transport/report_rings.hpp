#pragma once

#include <atomic>
#include <cstdint>
#include <span>

#include "core/signature_report.hpp"

namespace tutti::host {

/// One queue in each direction of a shared-memory link, for the signature reports that check GPU
/// calls. A report is written whole by one `write`, and never waits behind a host message. The
/// memory must start as zeros.
class ReportRings {
 public:
  ReportRings(std::span<std::byte> out, std::span<std::byte> in) : out_(out), in_(in) {
    in_.control.room = in_.slots.size();
  }

  /// False if the queue is full, or the peer does not have the link yet.
  bool write(const core::SignatureReport& report) {
    if (out_.next == room_) room_ = out_.control.room.load(std::memory_order_acquire);
    if (out_.next == room_) return false;
    Slot& slot = out_.slot();
    slot.report = report;
    slot.stamp.store(++out_.next, std::memory_order_release);
    return true;
  }

  bool read(core::SignatureReport& report) {
    const Slot& slot = in_.slot();
    if (slot.stamp.load(std::memory_order_acquire) != in_.next + 1) return false;
    report = slot.report;
    in_.control.room.store(++in_.next + in_.slots.size(), std::memory_order_release);
    return true;
  }

 private:
  struct alignas(64) Control {
    std::atomic<std::uint64_t> room;  ///< The writer may write until its total reaches this.
  };
  struct alignas(64) Slot {
    std::atomic<std::uint64_t> stamp;  ///< The report's number, from 1. Written last.
    core::SignatureReport report;
  };
  static_assert(sizeof(Slot) == 64);

  struct Queue {
    explicit Queue(std::span<std::byte> memory)
        : control(*reinterpret_cast<Control*>(memory.data())),
          slots(reinterpret_cast<Slot*>(memory.data() + sizeof(Control)),
                (memory.size() - sizeof(Control)) / sizeof(Slot)) {}
    [[nodiscard]] Slot& slot() const { return slots[next % slots.size()]; }

    Control& control;
    std::span<Slot> slots;
    std::uint64_t next = 0;
  };

  Queue out_;
  Queue in_;
  std::uint64_t room_ = 0;  ///< The last value read from `out_.control.room`.
};

}  // namespace tutti::host
