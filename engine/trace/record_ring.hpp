#pragma once

#include <algorithm>
#include <array>
#include <vector>

#include "core/signature.hpp"
#include "trace/snapshot.hpp"

namespace tutti::trace {

/// The compact form of an Entry, which the fast path writes.
struct PackedRecord {
  core::Signature signature;
  std::uint64_t group;
  const char* name;
  CallSite where;
  std::uint64_t in_bytes;
  std::uint64_t out_bytes;
  core::TimePoint start;
  core::TimePoint end;
  std::int32_t peer;
  std::uint32_t calls;
  Memory memory;
  std::uint8_t error;  ///< An Errc, or 0.
  std::uint8_t label_size;
  bool started;
  bool awaited;
};

/// A ring of the latest records. It is cheap to copy, so a copy can be decoded without the
/// runtime's lock.
class RecordRing {
 public:
  static constexpr std::size_t capacity = 2048;

  /// Overwrites the oldest record. The caller fills in everything but the label.
  PackedRecord& add(std::string_view label) {
    const std::size_t place = recorded_++ % capacity;
    if (!label.empty()) std::ranges::copy(label, labels_[place].begin());
    records_[place].label_size = static_cast<std::uint8_t>(label.size());
    __builtin_prefetch(&records_[recorded_ % capacity].end, 1);
    return records_[place];
  }

  [[nodiscard]] core::TimePoint origin() const noexcept { return origin_; }
  [[nodiscard]] Entry entry_of(const PackedRecord& record, std::string_view label) const;
  /// Adds the last `length` records to the snapshot's entries.
  void decode_into(Snapshot& snapshot, std::uint64_t length = capacity) const;

 private:
  core::TimePoint origin_ = core::Clock::now();
  // Labels are stored separately, so that works without one touch less of the cache.
  std::vector<PackedRecord> records_{capacity};
  std::vector<std::array<char, core::WorkState::max_label>> labels_{capacity};
  std::uint64_t recorded_ = 0;
};

/// A dump whose ring has not been decoded into its snapshot yet.
struct PendingDump {
  Snapshot snapshot;
  RecordRing ring;
};

}  // namespace tutti::trace
