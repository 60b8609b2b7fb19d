#include "trace/recorder.hpp"

#include <algorithm>

#include "trace/nvtx.hpp"

namespace tutti::trace {
namespace {

constexpr std::size_t max_closed_groups = 64;
constexpr std::size_t summary_length = 8;

GroupRecord record_of(const core::GroupState& group) {
  const core::Sequencer& order = group.sequencer();
  return {.id = {group.id},
          .name = group.name,
          .generation = group.generation,
          .members = core::RankSet(group.members),
          .host_issued = order.issued()[0],
          .host_completed = order.completed()[0],
          .device_issued = order.issued()[1],
          .device_completed = order.completed()[1],
          .failure = group.failure() ? group.failure()->text : "",
          .closed = group.phase() == core::GroupState::Phase::closed};
}

}  // namespace

Recorder::Recorder(std::shared_ptr<MetricsRegistry> metrics_registry,
                   std::function<void(const core::ErrorInfo&)> on_failure)
    : metrics_registry_(std::move(metrics_registry)), on_failure_(std::move(on_failure)) {
  sees_starts = profiler_is_attached();
}

void Recorder::note_start(core::WorkState& work) {
  work.profiler_range = begin_range(core::format("{} on '{}'", work.title(), work.group->name));
}

inline void Recorder::fill_common(PackedRecord& record, const core::WorkState& work) {
  record.group = work.group->id;
  record.name = work.name.data();  // NOLINT(bugprone-suspicious-stringview-data-usage): a literal
  record.where = work.where;
  record.memory = work.memory;
  record.awaited = work.group->is_awaited(work);
}

std::uint64_t Recorder::fill(PackedRecord& record, const core::WorkState& work,
                             core::TimePoint now) {
  std::uint64_t bytes = 0;
  record.in_bytes = record.out_bytes = 0;
  for (const core::Call& call : work.calls) {
    const std::size_t width = size_of(call.type);
    record.in_bytes += call.in.count * width;
    record.out_bytes += call.out.count * width;
    bytes += std::max(call.in.count, call.out.count) * width;
  }
  record.peer = -1;
  if (work.calls.empty()) {
    record.signature = {.kind = core::Kind::connect};
  } else {
    const core::Call& first = work.calls.front();
    record.signature = core::signature_of(work, first);
    const int peer = first.peer == any_peer ? first.received.peer : first.peer;
    const bool has_peer =
        !core::is_collective(first.kind) || core::traits(first.kind).root != core::Root::none;
    if (has_peer && peer >= 0 && peer < work.group->size())
      record.peer = work.group->world_rank(peer);
  }
  fill_common(record, work);
  record.started = work.sequence != 0;
  record.start = record.started ? work.started : now;
  record.end = now;
  record.calls = static_cast<std::uint32_t>(work.calls.size());
  record.error = work.error ? static_cast<std::uint8_t>(work.error.code().value()) : 0;
  return bytes;
}

inline void Recorder::note_wait(core::TimePoint start, core::TimePoint end) {
  waited_ += end - std::max(start, waited_until_);
  waited_until_ = end;
}

void Recorder::note_end(core::WorkState& work, core::TimePoint now) {
  work.ended_in_call ? note_plain_end(work, now) : note_any_end(work, now);
}

// Such a work is one collective with no layout, and has succeeded.
inline void Recorder::note_plain_end(const core::WorkState& work, core::TimePoint now) {
  PackedRecord& record = ring_.add(work.label);
  const core::Call& call = work.calls.front();
  const std::size_t width = size_of(call.type);
  record.signature = {.number = call.number,
                      .count = std::max(call.in.each, call.out.each),
                      .root = static_cast<std::uint32_t>(call.peer),
                      .kind = call.kind,
                      .type = call.type,
                      .op = call.op};
  record.in_bytes = call.in.count * width;
  record.out_bytes = call.out.count * width;
  const bool has_root = core::traits(call.kind).root != core::Root::none;
  record.peer = has_root ? work.group->world_rank(call.peer) : -1;
  fill_common(record, work);
  record.started = true;
  record.start = work.started;
  record.end = now;
  record.calls = 1;
  record.error = 0;
  note_wait(record.start, now);
  metrics_registry_->count_success(call.kind, Memory::host,
                                   std::max(record.in_bytes, record.out_bytes), now - record.start);
}

void Recorder::note_any_end(const core::WorkState& work, core::TimePoint now) {
  PackedRecord& record = ring_.add(work.label);
  const std::uint64_t bytes = fill(record, work, now);
  if (core::is_collective(record.signature.kind)) note_wait(record.start, now);
  if (!work.internal) metrics_registry_->count(work, bytes, now - record.start);
  if (sees_starts && record.started) [[unlikely]]
    end_range(work.profiler_range);
}

void Recorder::note_failure(const core::GroupState& group) {
  ++metrics_registry_->group_failures;
  on_failure_(*group.failure());
}

void Recorder::note_closed(const core::GroupState& group) {
  if (closed_.size() == max_closed_groups) closed_.pop_front();
  closed_.push_back(record_of(group));
}

Entry Recorder::describe_pending(const core::WorkState& work) const {
  PackedRecord record{};
  fill(record, work, ring_.origin());
  Entry entry = ring_.entry_of(record, work.label);
  entry.state = state::pending;
  entry.awaited = work.group->is_awaited(work);
  core::ErrorInfo cause;
  if (!work.group->failure()) work.backend->explain(work, cause);
  entry.waiting_for = std::move(cause.culprits);
  return entry;
}

void Recorder::add_pending(Snapshot& snapshot, const core::GroupState& group, Depth depth) const {
  std::size_t room = depth == Depth::whole ? RecordRing::capacity : summary_length;
  for (const core::WorkState& work : group.operations()) {
    const bool wanted = room != 0 && (depth == Depth::whole || work.group->is_awaited(work));
    if (wanted) --room;
    if (wanted || &work == group.operations().back())
      snapshot.entries.push_back(describe_pending(work));
  }
}

void Recorder::take(Snapshot& snapshot, std::span<const core::GroupState* const> open,
                    Depth depth) const {
  const core::Duration age = core::Clock::now() - ring_.origin();
  snapshot.now_ns = age.count();
  snapshot.origin_unix_ns = (std::chrono::system_clock::now().time_since_epoch() - age).count();
  snapshot.groups.assign(closed_.begin(), closed_.end());
  for (const core::GroupState* group : open) {
    snapshot.groups.push_back(record_of(*group));
    add_pending(snapshot, *group, depth);
  }
  std::int64_t waiting_since = snapshot.now_ns;
  for (const Entry& entry : snapshot.entries) {
    if (entry.collective) waiting_since = std::min(waiting_since, entry.start_ns);
  }
  snapshot.waited_ns = waited_.count() + snapshot.now_ns -
                       std::max(waiting_since, (waited_until_ - ring_.origin()).count());
  if (depth == Depth::summary) ring_.decode_into(snapshot, summary_length);
}

}  // namespace tutti::trace
