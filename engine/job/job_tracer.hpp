#pragma once

#include <memory>
#include <string>

#include "job/peer_message.hpp"
#include "trace/recorder.hpp"

namespace tutti::job {

class Job;

/// A job's flight recorder, and the snapshots and dumps that are made from it. Needs the runtime's
/// lock.
class JobTracer {
 public:
  JobTracer(Job& job, std::shared_ptr<trace::MetricsRegistry> metrics_registry);

  [[nodiscard]] trace::Recorder& recorder() noexcept { return recorder_; }
  [[nodiscard]] trace::Snapshot snapshot(trace::Recorder::Depth depth) const;
  [[nodiscard]] trace::PendingDump dump(std::string reason) const;
  /// Writes a dump, unless that is turned off or one has just been written.
  void dump_failure(const std::string& reason);
  /// Sends a snapshot to the rank, or the `tutti status`, that has asked for one.
  void answer(int rank, const PeerMessage& question);

 private:
  Job& job_;
  trace::Recorder recorder_;
  core::TimePoint dumped_at_;
};

}  // namespace tutti::job
