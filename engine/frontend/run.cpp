#include "tutti/run.hpp"

#include <algorithm>
#include <atomic>

#include "control/launch/exit_codes.hpp"
#include "core/util/log.hpp"
#include "frontend/access.hpp"
#include "lifecycle/engine_state.hpp"
#include "os/exit_guard.hpp"
#include "os/memory_reserve.hpp"
#include "os/signals.hpp"
#include "os/thread.hpp"

namespace tutti {
namespace {

using namespace std::chrono_literals;
using core::Clock;

/// How long an exit after an error waits for CUDA and NCCL, or for an aborted job to end.
constexpr core::Duration exit_timeout = 1s;
/// A rank that unwinds drops its works first, and says why a moment later.
constexpr core::Duration exit_reason_timeout = 500ms;

using os::exit_now;

std::string signal_name(int number) { return number == SIGINT ? "SIGINT" : "SIGTERM"; }

class Runner {
 public:
  explicit Runner(const RunOptions& options)
      : options_(options), engine_(context_.get_executor(), options.engine) {}

  int run(const std::function<net::awaitable<void>(Engine&)>& job) {
    os::Thread watcher;
    if (signal_catcher_.active())
      watcher = os::Thread("tutti-signals", [this] { watch_signals(); });
    net::co_spawn(
        context_, [&] { return job(engine_); },
        net::bind_cancellation_slot(cancel_.slot(), [this](const std::exception_ptr& thrown) {
          job_ended_ = true;
          net::co_spawn(context_, conclude(thrown),
                        [this](const std::exception_ptr&) { context_.stop(); });
        }));
    run_loop();
    // A forked child has returned from the job.
    if (state().runtime().is_forked_child()) exit_now(exit_code());
    finished_ = true;
    if (signal_catcher_.active()) {
      os::SignalCatcher::release();
      watcher.join_within(std::chrono::hours(1));
    }
    // A thread that is still inside a vendor's library could crash when that is unloaded.
    if (!reclaimed_) exit_now(exit_code());
    return exit_code();
  }

 private:
  [[nodiscard]] lifecycle::EngineState& state() const { return detail::Access::state_of(engine_); }
  [[nodiscard]] int exit_code() const { return signal_ != 0 ? 128 + signal_ : code_.load(); }
  void report(std::string_view message) const {
    core::log(options_.engine.log, LogLevel::error, message);
  }

  void run_loop() {
    const auto guard = net::make_work_guard(context_);
    for (;;) {
      try {
        context_.run();
        return;
      } catch (...) {  // From a handler of the user's.
        fail(std::current_exception());
        if (!job_ended_) cancel_.emit(net::cancellation_type::terminal);
      }
    }
  }

  net::awaitable<void> conclude(std::exception_ptr thrown) {
    if (state().runtime().is_forked_child()) co_return;
    if (thrown && signal_ == 0) fail(thrown);
    net::basic_waitable_timer<Clock> pause(context_);
    for (const auto until = Clock::now() + exit_reason_timeout; Clock::now() < until;) {
      if (!awaits_exit_reason()) break;
      pause.expires_after(2ms);
      co_await pause.async_wait();
    }
    const Timeout drain = signal_ != 0 ? options_.signal_drain : options_.drain;
    auto shutdown = engine_.shutdown(code_ != 0 ? Timeout(exit_timeout) : drain);
    const ShutdownReport result = co_await shutdown.wait();
    reclaimed_ = result.reclaimed();
    if (code_ == 0 && !result.clean()) {
      code_ = blames_a_peer(result.cut_off().front()) ? control::exit_peer_failed
                                                      : control::exit_failed;
      report(
          core::format("the shutdown was not clean: {} of the works were cut off, or failed with "
                       "nobody waiting; first {}",
                       result.cut_off().size(), result.cut_off().front().what()));
    }
  }

  void fail(const std::exception_ptr& thrown) {
    if (code_ != 0) return;
    code_ = control::exit_failed;
    std::string message = "an exception that is no std::exception";
    core::MaybeError cause;
    try {
      std::rethrow_exception(thrown);
    } catch (const Error& error) {
      message = error.what();
      if (blames_a_peer(error)) {
        code_ = control::exit_peer_failed;
        cause = core::cause_of(error);
        // These do not say what made the rank do it.
        if (!error.culprits().empty() &&
            (error.code() == Errc::abandoned || error.code() == Errc::cancelled ||
             error.code() == Errc::peer_left)) {
          unwinding_rank_ = error.culprits().front();
        }
      }
    } catch (const std::bad_alloc&) {
      message = os::spend_memory_reserve();
    } catch (const std::exception& error) {
      message = error.what();
    } catch (...) {  // NOLINT(bugprone-empty-catch): the default message stands
    }
    {
      const core::Lock lock(state().runtime());
      state().abort(cause.value_or(
          core::ErrorInfo{Errc::aborted, core::format("failed: {}", core::clip(message, 2000))}));
    }
    report(message);
  }

  [[nodiscard]] bool blames_a_peer(const Error& error) const {
    const core::Lock lock(state().runtime());
    const auto culprits = error.culprits();
    const auto is_blamed = [&](const auto& job) {
      return std::ranges::find(culprits, job->rank()) != culprits.end();
    };
    return (!culprits.empty() || error.recoverable()) && error.code() != Errc::timed_out &&
           std::ranges::none_of(state().jobs(), is_blamed);
  }

  /// Whether the reason of the rank that is unwinding has yet to come. Reports it once it has.
  [[nodiscard]] bool awaits_exit_reason() const {
    if (unwinding_rank_ < 0) return false;
    core::Lock lock(state().runtime());
    for (const auto& job : state().jobs()) {
      if (const core::MaybeError reason = job->exit_reason(unwinding_rank_)) {
        lock.unlock();
        report(reason->text);
        return false;
      }
      if (job->has_gone(unwinding_rank_)) return false;
    }
    return true;
  }

  // On a thread of its own, since the job may be blocking the loop.
  void watch_signals() {
    const int first = os::SignalCatcher::wait_until(core::never);
    if (finished_) return;
    signal_ = first;
    report(core::format("got {}, stopping", signal_name(first)));
    {
      const core::Lock lock(state().runtime());
      for (const auto& job : state().jobs()) {
        job->announce_exit(job->error_by_self(Errc::cancelled, "got " + signal_name(first)));
      }
    }
    net::post(context_, [this] {
      if (!job_ended_) cancel_.emit(net::cancellation_type::terminal);
    });
    const core::Duration drain =
        options_.signal_drain.value_or(RunOptions{}.signal_drain.value_or({}));
    std::ignore = os::SignalCatcher::wait_until(core::after(Clock::now(), drain));
    if (finished_) return;
    engine_.abort(core::format("it got {}", signal_name(first)));
    std::ignore = os::SignalCatcher::wait_until(Clock::now() + exit_timeout);
    if (!finished_) exit_now(exit_code());
  }

  RunOptions options_;
  os::SignalCatcher signal_catcher_;
  net::cancellation_signal cancel_;
  net::io_context context_;
  Engine engine_;
  bool job_ended_ = false;
  bool reclaimed_ = true;
  int unwinding_rank_ = -1;
  std::atomic<int> code_ = 0;
  std::atomic<int> signal_ = 0;
  std::atomic<bool> finished_ = false;
};

}  // namespace

int run(const std::function<net::awaitable<void>(Engine&)>& job, const RunOptions& options) {
  try {
    core::MaybeError fault = core::check_timeout("drain", options.drain);
    if (!fault) fault = core::check_timeout("signal_drain", options.signal_drain);
    if (fault) throw Error(fault->code, "run: " + fault->text);
    return Runner(options).run(job);
  } catch (const std::exception& error) {
    core::log(options.engine.log, LogLevel::error, error.what());
    return control::exit_failed;
  }
}

}  // namespace tutti
