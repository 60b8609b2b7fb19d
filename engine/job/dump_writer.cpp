#include "job/dump_writer.hpp"

#include <algorithm>
#include <utility>

#include "trace/dump_files.hpp"

namespace tutti::job {

DumpWriter::DumpWriter(std::shared_ptr<core::Runtime> runtime,
                       std::shared_ptr<os::BlockingPool> blocking_pool,
                       std::shared_ptr<executor::ExecutorProbe> executor_probe,
                       std::string_view directory)
    : runtime_(std::move(runtime)),
      blocking_pool_(std::move(blocking_pool)),
      executor_probe_(std::move(executor_probe)) {
  const auto chosen = trace::dump_directory(directory);
  dumps_failures_ = chosen.has_value();
  directory_ = chosen.value_or("");
}

void DumpWriter::write(trace::PendingDump pending_dump) {
  // A dump that is still waiting would only be overwritten.
  std::erase_if(requests_, [&](const Request& request) {
    return !request.work && request.pending_dumps.front().snapshot.job == pending_dump.snapshot.job;
  });
  std::vector<trace::PendingDump> pending_dumps;
  pending_dumps.push_back(std::move(pending_dump));
  write(std::move(pending_dumps), {}, {});
}

void DumpWriter::write(std::vector<trace::PendingDump> pending_dumps, std::string_view directory,
                       core::WorkRef work) {
  requests_.push_back({std::move(pending_dumps),
                       directory.empty() ? directory_ : std::string(directory), std::move(work)});
  executor_probe_->probe([self = shared_from_this()](bool blocked) {
    for (Request& request : self->requests_) {
      if (std::exchange(request.ready, true)) continue;
      for (trace::PendingDump& pending_dump : request.pending_dumps)
        pending_dump.snapshot.loop_blocked = blocked;
    }
    if (self->stopped_ || std::exchange(self->writing_, true)) return;
    const core::MaybeError fault = self->blocking_pool_->try_run("the writing of a dump", [self] {
      core::Lock lock(*self->runtime_);
      self->drain(lock);
    });
    if (!fault) return;
    self->writing_ = false;
    for (const Request& request : std::exchange(self->requests_, {}))
      self->end(request, core::ErrorInfo{fault->code, "no dump was written: " + fault->text});
  });
}

void DumpWriter::end(const Request& request, const core::MaybeError& fault) {
  if (request.work && !request.work->done) {
    runtime_->finish(*request.work, fault ? request.work->make_error(*fault) : Error());
  } else if (fault && !std::exchange(warned_, true)) {
    runtime_->log(LogLevel::warning, fault->text);
  }
}

void DumpWriter::drain(core::Lock& lock) {
  while (!requests_.empty() && (requests_.front().ready || stopped_)) {
    Request request = std::move(requests_.front());
    requests_.pop_front();
    core::MaybeError fault;
    try {
      const core::Unlocked unlocked(lock);
      for (auto& [snapshot, ring] : request.pending_dumps) {
        ring.decode_into(snapshot);
        const std::string problem = trace::save_dump(std::move(snapshot), request.directory);
        if (!problem.empty() && !fault) fault = core::ErrorInfo{Errc::io_error, problem};
      }
    } catch (const std::bad_alloc&) {
      fault = core::ErrorInfo{Errc::resource_exhausted, "no dump was written: out of memory"};
    }
    end(request, fault);
  }
  writing_ = false;
  idle_.notify_all();
  runtime_->wake();
}

void DumpWriter::finish() {
  core::Lock lock(*runtime_);
  const core::TimePoint limit = core::Clock::now() + std::chrono::milliseconds(500);
  while (writing_ && core::Clock::now() < limit) lock.wait(idle_, limit);
  if (!writing_) drain(lock);
}

}  // namespace tutti::job
