#pragma once

#include <condition_variable>
#include <list>
#include <memory>
#include <string>
#include <vector>

#include "core/lock.hpp"
#include "executor/executor_probe.hpp"
#include "os/blocking_pool.hpp"
#include "trace/record_ring.hpp"

namespace tutti::job {

/// Writes an engine's dumps, one after another, on the blocking pool. Needs the runtime's lock.
class DumpWriter : public std::enable_shared_from_this<DumpWriter> {
 public:
  /// `directory` is the engine's option.
  DumpWriter(std::shared_ptr<core::Runtime> runtime,
             std::shared_ptr<os::BlockingPool> blocking_pool,
             std::shared_ptr<executor::ExecutorProbe> executor_probe, std::string_view directory);

  [[nodiscard]] bool dumps_failures() const noexcept { return dumps_failures_; }
  void write(trace::PendingDump pending_dump);
  /// Writes to `directory`, or if that is empty to the engine's, and then ends `work`.
  void write(std::vector<trace::PendingDump> pending_dumps, std::string_view directory,
             core::WorkRef work);
  [[nodiscard]] bool busy() const noexcept { return writing_ || !requests_.empty(); }

  /// The engine is ending. Starts no thread from now on.
  void stop() noexcept { stopped_ = true; }
  /// After `stop`: writes what is left on this thread. It takes the lock itself.
  void finish();

 private:
  struct Request {
    std::vector<trace::PendingDump> pending_dumps;
    std::string directory;
    core::WorkRef work;
    bool ready = false;  ///< The executor probe has answered.
  };

  void drain(core::Lock& lock);
  void end(const Request& request, const core::MaybeError& fault);

  std::shared_ptr<core::Runtime> runtime_;
  std::shared_ptr<os::BlockingPool> blocking_pool_;
  std::shared_ptr<executor::ExecutorProbe> executor_probe_;
  std::string directory_;
  bool dumps_failures_ = true;
  std::list<Request> requests_;
  bool writing_ = false;
  bool stopped_ = false;
  bool warned_ = false;
  std::condition_variable_any idle_;
};

}  // namespace tutti::job
