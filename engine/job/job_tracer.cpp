#include "job/job_tracer.hpp"

#include <utility>

#include "job/job.hpp"

namespace tutti::job {

JobTracer::JobTracer(Job& job, std::shared_ptr<trace::MetricsRegistry> metrics_registry)
    : job_(job), recorder_(std::move(metrics_registry), [this](const core::ErrorInfo& cause) {
        dump_failure(cause.text);
      }) {}

trace::Snapshot JobTracer::snapshot(trace::Recorder::Depth depth) const {
  trace::Snapshot own;
  own.job = {job_.peer_table().job};
  own.rank = job_.rank();
  own.process = job_.name_of(job_.rank());
  for (const auto& [rank, notice] : job_.registry().gone()) {
    const char* state = notice.type == control::GossipMessage::Type::lost ? "dead" : "gone";
    if (notice.cause.code == Errc::peer_frozen) state = "frozen";
    if (notice.cause.code == Errc::evicted) state = "evicted";
    own.absent.push_back({rank, state});
  }
  std::vector<const core::GroupState*> open;
  open.reserve(job_.groups().size());
  for (const auto& [id, group] : job_.groups()) open.push_back(group.get());
  job_.services().runtime->flush_record();
  recorder_.take(own, open, depth);
  return own;
}

trace::PendingDump JobTracer::dump(std::string reason) const {
  trace::Snapshot whole = snapshot(trace::Recorder::Depth::whole);
  whole.reason = std::move(reason);
  return {std::move(whole), recorder_.ring()};
}

// One fault fails many groups, and the first dump is the most useful.
void JobTracer::dump_failure(const std::string& reason) {
  constexpr core::Duration pause = std::chrono::milliseconds(50);
  if (!job_.services().dump_writer->dumps_failures() || core::Clock::now() - dumped_at_ < pause)
    return;
  job_.services().dump_writer->write(dump(reason));
  dumped_at_ = core::Clock::now();  // With many works pending, a snapshot can outlast the pause.
}

void JobTracer::answer(int rank, const PeerMessage& question) {
  if (question.type == PeerMessage::Type::dump)
    job_.services().dump_writer->write(dump("`tutti status` asked for it"));
  job_.services().executor_probe->probe(
      [job = job_.shared_from_this(), rank, number = question.number](bool blocked) {
        trace::Snapshot own = job->tracer().snapshot(trace::Recorder::Depth::summary);
        own.loop_blocked = blocked;
        job->send(rank, {PeerMessage::Type::answer, number, control::encode(std::move(own))});
      });
}

}  // namespace tutti::job
