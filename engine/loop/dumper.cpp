#include "loop/dumper.hpp"

#include <algorithm>
#include <utility>

#include "trace/dump_files.hpp"

namespace tutti::loop {

Dumper::Dumper(std::shared_ptr<core::Runtime> runtime, std::shared_ptr<os::Helpers> helpers,
               std::shared_ptr<Pulse> pulse, std::string_view directory)
    : runtime_(std::move(runtime)), helpers_(std::move(helpers)), pulse_(std::move(pulse)) {
  const auto chosen = trace::dump_directory(directory);
  dumps_failures_ = chosen.has_value();
  directory_ = chosen.value_or("");
}

void Dumper::write(trace::Draft draft) {
  // A dump that is still waiting would only be overwritten.
  std::erase_if(tasks_, [&](const Task& task) {
    return !task.work && task.drafts.front().snapshot.job == draft.snapshot.job;
  });
  std::vector<trace::Draft> drafts;
  drafts.push_back(std::move(draft));
  write(std::move(drafts), {}, {});
}

void Dumper::write(std::vector<trace::Draft> drafts, std::string_view directory,
                   core::WorkRef work) {
  tasks_.push_back({std::move(drafts), directory.empty() ? directory_ : std::string(directory),
                    std::move(work)});
  pulse_->take([self = shared_from_this()](bool blocked) {
    for (Task& task : self->tasks_) {
      if (std::exchange(task.ready, true)) continue;
      for (trace::Draft& draft : task.drafts) draft.snapshot.loop_blocked = blocked;
    }
    if (self->stopped_ || std::exchange(self->writing_, true)) return;
    const core::Fault fault = self->helpers_->try_run("the writing of a dump", [self] {
      core::Lock lock(*self->runtime_);
      self->drain(lock);
    });
    if (!fault) return;
    self->writing_ = false;
    for (const Task& task : std::exchange(self->tasks_, {}))
      self->end(task, core::Cause{fault->code, "no dump was written: " + fault->text});
  });
}

void Dumper::end(const Task& task, const core::Fault& fault) {
  if (task.work && !task.work->done) {
    runtime_->finish(*task.work, fault ? task.work->make_error(*fault) : Error());
  } else if (fault && !std::exchange(warned_, true)) {
    runtime_->log(LogLevel::warning, fault->text);
  }
}

void Dumper::drain(core::Lock& lock) {
  while (!tasks_.empty() && (tasks_.front().ready || stopped_)) {
    Task task = std::move(tasks_.front());
    tasks_.pop_front();
    core::Fault fault;
    try {
      const core::Unlocked unlocked(lock);
      for (auto& [snapshot, tape] : task.drafts) {
        tape.play(snapshot);
        const std::string problem = trace::save_dump(std::move(snapshot), task.directory);
        if (!problem.empty() && !fault) fault = core::Cause{Errc::io_error, problem};
      }
    } catch (const std::bad_alloc&) {
      fault = core::Cause{Errc::resource_exhausted, "no dump was written: out of memory"};
    }
    end(task, fault);
  }
  writing_ = false;
  idle_.notify_all();
  runtime_->wake();
}

void Dumper::finish() {
  core::Lock lock(*runtime_);
  const core::TimePoint limit = core::Clock::now() + std::chrono::milliseconds(500);
  while (writing_ && core::Clock::now() < limit) lock.wait(idle_, limit);
  if (!writing_) drain(lock);
}

}  // namespace tutti::loop
