#include "trace/record_ring.hpp"

namespace tutti::trace {

Entry RecordRing::entry_of(const PackedRecord& mark, std::string_view label) const {
  const core::Signature& call = mark.signature;
  Entry entry;
  entry.group = {mark.group};
  entry.operation = mark.name;
  entry.memory = core::text(mark.memory);
  entry.number = call.number;
  entry.calls = mark.calls;
  entry.collective = core::is_collective(call.kind);
  entry.signature = call.to_string();
  entry.peer = mark.peer;
  entry.tag = core::is_message(call.kind) ? call.root : 0;
  entry.in_bytes = mark.in_bytes;
  entry.out_bytes = mark.out_bytes;
  entry.label = label;
  entry.file = mark.where.file_name();
  entry.line = mark.where.line();
  entry.state = mark.error == 0 ? state::succeeded : state::failed;
  if (!mark.started) entry.state = state::refused;
  if (mark.error != 0) entry.error = error_category().message(mark.error);
  entry.awaited = mark.awaited;
  entry.start_ns = (mark.start - origin_).count();
  entry.end_ns = (mark.end - origin_).count();
  return entry;
}

void RecordRing::decode_into(Snapshot& snapshot, std::uint64_t length) const {
  snapshot.recorded = recorded_;
  for (std::uint64_t i = recorded_ - std::min(recorded_, length); i < recorded_; ++i) {
    const PackedRecord& mark = marks_[i % capacity];
    snapshot.entries.push_back(entry_of(mark, {labels_[i % capacity].data(), mark.label_size}));
  }
  std::ranges::sort(snapshot.entries, {}, &Entry::start_ns);
}

}  // namespace tutti::trace
