#pragma once

#include <condition_variable>
#include <list>
#include <memory>
#include <string>
#include <vector>

#include "core/lock.hpp"
#include "loop/pulse.hpp"
#include "os/helpers.hpp"
#include "trace/tape.hpp"

namespace tutti::loop {

/// Writes an engine's dumps, one after another, on a helper thread. Needs the runtime's lock.
class Dumper : public std::enable_shared_from_this<Dumper> {
 public:
  /// `directory` is the engine's option.
  Dumper(std::shared_ptr<core::Runtime> runtime, std::shared_ptr<os::Helpers> helpers,
         std::shared_ptr<Pulse> pulse, std::string_view directory);

  [[nodiscard]] bool dumps_failures() const noexcept { return dumps_failures_; }
  void write(trace::Draft draft);
  /// With no `directory`, to the engine's. It ends `work`.
  void write(std::vector<trace::Draft> drafts, std::string_view directory, core::WorkRef work);
  [[nodiscard]] bool busy() const noexcept { return writing_ || !tasks_.empty(); }

  /// The engine is going: start no thread from now on.
  void stop() noexcept { stopped_ = true; }
  /// After `stop`: writes what is left on this thread. It takes the lock itself.
  void finish();

 private:
  struct Task {
    std::vector<trace::Draft> drafts;
    std::string directory;
    core::WorkRef work;
    bool ready = false;  ///< It knows whether the loop is running.
  };

  void drain(core::Lock& lock);
  void end(const Task& task, const core::Fault& fault);

  std::shared_ptr<core::Runtime> runtime_;
  std::shared_ptr<os::Helpers> helpers_;
  std::shared_ptr<Pulse> pulse_;
  std::string directory_;
  bool dumps_failures_ = true;
  std::list<Task> tasks_;
  bool writing_ = false;
  bool stopped_ = false;
  bool warned_ = false;
  std::condition_variable_any idle_;
};

}  // namespace tutti::loop
