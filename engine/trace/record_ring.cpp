#include "trace/record_ring.hpp"

namespace tutti::trace {

Entry RecordRing::entry_of(const PackedRecord& record, std::string_view label) const {
  const core::Signature& call = record.signature;
  Entry entry;
  entry.group = {record.group};
  entry.operation = record.name;
  entry.memory = core::format("{}", record.memory);
  entry.number = call.number;
  entry.calls = record.calls;
  entry.collective = core::is_collective(call.kind);
  entry.signature = call.to_string();
  entry.peer = record.peer;
  entry.tag = call.tag;
  entry.in_bytes = record.in_bytes;
  entry.out_bytes = record.out_bytes;
  entry.label = label;
  entry.file = record.where.file_name();
  entry.line = record.where.line();
  entry.state = record.error == 0 ? state::succeeded : state::failed;
  if (!record.started) entry.state = state::refused;
  if (record.error != 0) entry.error = error_category().message(record.error);
  entry.awaited = record.awaited;
  entry.start_ns = (record.start - origin_).count();
  entry.end_ns = (record.end - origin_).count();
  return entry;
}

void RecordRing::decode_into(Snapshot& snapshot, std::uint64_t length) const {
  snapshot.recorded = recorded_;
  for (std::uint64_t i = recorded_ - std::min(recorded_, length); i < recorded_; ++i) {
    const PackedRecord& record = records_[i % capacity];
    snapshot.entries.push_back(entry_of(record, {labels_[i % capacity].data(), record.label_size}));
  }
  std::ranges::sort(snapshot.entries, {}, &Entry::start_ns);
}

}  // namespace tutti::trace
