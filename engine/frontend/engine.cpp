#include "tutti/engine.hpp"

#include "control/rendezvous/store_advertisement.hpp"
#include "core/validate.hpp"
#include "executor/asio_reactor.hpp"
#include "frontend/access.hpp"
#include "lifecycle/group_init.hpp"
#include "os/environment.hpp"

namespace tutti {
namespace {

using namespace std::chrono_literals;
using core::invalid;
using core::Lock;
using core::MaybeError;
using detail::Access;
using detail::WorkRef;

MaybeError check(const EngineOptions& options) {
  if (const auto liveness = options.liveness_timeout.value_or(1s); liveness < 10ms) {
    return invalid("liveness_timeout is {}; give at least 10 ms", liveness);
  }
  if (options.max_pending == 0) return invalid("max_pending is 0; give at least 1");
  if (options.launch > Launch::nonblocking) {
    return invalid("launch is {}; give a tutti::Launch", static_cast<int>(options.launch));
  }
  return core::check_timeout("exit_when_stuck", options.exit_when_stuck);
}

MaybeError check(const JoinOptions& options) {
  if (options.device < local_gpu) {
    return invalid("device is {}; give a CUDA ordinal, local_gpu or no_gpu", options.device);
  }
  if (MaybeError fault = core::check_nccl_options(options.nccl)) return fault;
  if (MaybeError fault = core::check_timeout("timeout", options.timeout)) return fault;
  if (MaybeError fault = core::check_timeout("op_timeout", options.op_timeout)) return fault;
  return core::check_timeout("cancel_grace", options.cancel_grace);
}

net::any_io_executor required(net::any_io_executor executor) {
  if (executor != nullptr) return executor;
  throw Error(Errc::invalid_argument,
              "Engine: the executor is empty; give one, or tutti::own_thread");
}

Work wait_for_gpu(lifecycle::EngineState& state, Stream stream, CUevent_st* event, Timeout timeout,
                  CallSite where) {
  core::Runtime& runtime = state.runtime();
  WorkRef work =
      runtime.make_work(core::WorkKind::local, stream ? "stream_done" : "event_done", where);
  work->memory = Memory::device;
  work->on = stream;
  work->timeout = timeout.value_or(10min);
  MaybeError fault = core::check_timeout("timeout", timeout);
  Lock lock(runtime);
  if (!stream && event == nullptr) {
    work->name = "the wait";
    fault = invalid("the stream is unset, or the event is null; create it first");
  } else if (state.refusal() || runtime.scheduler() == nullptr) {
    fault =
        state.refusal().value_or({Errc::closed, "the engine's execution context was destroyed"});
  } else if (!state.device() || state.device()->state() != nccl::Device::State::open) {
    fault = invalid("the engine has no GPU; join with JoinOptions::device first");
  }
  if (fault) {
    runtime.finish(*work, work->make_error(*fault));
  } else {
    runtime.track(*work);
    state.device()->waits().start(lock, *work, reinterpret_cast<nccl::Event>(event));
  }
  return Access::make<Work>(std::move(work));
}

}  // namespace

class Engine::Parts {
 public:
  Parts(const net::any_io_executor& executor, const EngineOptions& options,
        std::shared_ptr<nccl::Driver> driver) {
    if (const MaybeError fault = check(options)) throw Error(fault->code, "Engine: " + fault->text);
    if (executor == nullptr) thread = std::make_unique<executor::LoopThread>("tutti-loop");
    reactor = executor != nullptr
                  ? executor::AsioReactor::create(executor)
                  : std::static_pointer_cast<executor::AsioReactor>(thread->reactor());
    state = lifecycle::EngineState::create(reactor, std::move(driver), options);
  }
  Parts(const Parts&) = delete;
  Parts& operator=(const Parts&) = delete;
  // NOLINTNEXTLINE(bugprone-exception-escape): see core::Lock
  ~Parts() { state->detach(lifecycle::TeardownReason::engine); }

  [[nodiscard]] bool is_forked_child() const { return state->runtime().is_forked_child(); }

  std::unique_ptr<executor::LoopThread> thread;
  std::shared_ptr<executor::AsioReactor> reactor;
  std::shared_ptr<lifecycle::EngineState> state;
};

Engine Access::make_engine(const net::any_io_executor& executor, const EngineOptions& options,
                           std::shared_ptr<nccl::Driver> driver) {
  return Engine(std::make_unique<Engine::Parts>(executor, options, std::move(driver)));
}

lifecycle::EngineState& Access::state_of(const Engine& engine) { return *engine.parts_->state; }

lifecycle::EngineState* Access::usable_state(const Engine& engine) {
  return engine.parts_ && !engine.parts_->is_forked_child() ? engine.parts_->state.get() : nullptr;
}

Engine::Engine(std::unique_ptr<Parts> parts) noexcept : parts_(std::move(parts)) {}

Engine::Engine(const net::any_io_executor& executor, const EngineOptions& options)
    : Engine(Access::make_engine(required(executor), options, nccl::system_driver())) {}

Engine::Engine(OwnThread /*tag*/, const EngineOptions& options)
    : Engine(Access::make_engine({}, options, nccl::system_driver())) {}

Engine::Engine(Engine&&) noexcept = default;

Engine& Engine::operator=(Engine&& other) noexcept {
  Engine taken(std::move(other));
  std::swap(parts_, taken.parts_);
  return *this;
}

// A forked child leaks it all: the threads that it would wait for are not there.
Engine::~Engine() {
  if (parts_ && parts_->is_forked_child()) std::ignore = parts_.release();
}

BasicWork<Group> Engine::join(const JoinOptions& options, CallSite where) {
  if (!parts_ || parts_->is_forked_child()) return detail::closed<BasicWork<Group>>();
  return Access::join(*this, options, control::find_launch_config(options, os::read_variable),
                      where);
}

BasicWork<Group> Access::join(const Engine& engine, const JoinOptions& options,
                              std::variant<control::LaunchConfig, core::ErrorInfo> found,
                              CallSite where) {
  lifecycle::EngineState& state = state_of(engine);
  core::Runtime& runtime = state.runtime();
  WorkRef work = runtime.make_work(core::WorkKind::lifecycle, "join", where);
  work->timeout = options.timeout.value_or(JoinOptions{}.timeout.value_or({}));
  auto* const config = std::get_if<control::LaunchConfig>(&found);
  MaybeError fault = config != nullptr ? check(options) : std::get<core::ErrorInfo>(found);
  if (!fault && config->size > 1 && !config->secret && !control::advertises_a_secret(*config))
    fault = control::find_default_secret(os::read_variable, config->secret);
  if (!fault && options.all_gather && config->size > 1) {
    fault = control::gather_advertisement(options.all_gather, *config);
  }

  Lock lock(runtime);
  if (!fault && runtime.scheduler() == nullptr) {
    fault = core::ErrorInfo{Errc::closed, "the engine's execution context was destroyed"};
  }
  if (fault) {
    runtime.finish(*work, work->make_error(*fault));
  } else {
    lifecycle::start_join(state, lock, *work, options, *config);
  }
  return Access::make<BasicWork<Group>>(std::move(work));
}

Work Engine::stream_done(Stream stream, Timeout timeout, CallSite where) {
  if (!parts_ || parts_->is_forked_child()) return detail::closed();
  return wait_for_gpu(*parts_->state, stream, nullptr, timeout, where);
}

Work Engine::event_done(CUevent_st* event, Timeout timeout, CallSite where) {
  if (!parts_ || parts_->is_forked_child()) return detail::closed();
  return wait_for_gpu(*parts_->state, {}, event, timeout, where);
}

Work Engine::dump(std::string_view directory, CallSite where) {
  if (!parts_ || parts_->is_forked_child()) return detail::closed();
  lifecycle::EngineState& state = *parts_->state;
  WorkRef work = state.runtime().make_work(core::WorkKind::wait, "dump", where);
  work->timeout = 1min;
  const Lock lock(state.runtime());
  std::vector<trace::PendingDump> dumps;
  for (const auto& job : state.jobs()) {
    if (job->join_state().has_peer_table() && !job->closing())
      dumps.push_back(job->tracer().dump("the program asked for it"));
  }
  if (dumps.empty()) {
    state.runtime().finish(
        *work, work->make_error(
                   {Errc::closed, "the engine is in no job; dump between join and shutdown"}));
  } else {
    state.runtime().track(*work);
    state.dump_writer().write(std::move(dumps), directory, work);
  }
  return Access::make<Work>(std::move(work));
}

Metrics Engine::metrics() const {
  if (!parts_ || parts_->is_forked_child()) return {};
  const Lock lock(parts_->state->runtime());
  parts_->state->runtime().flush_record();
  Metrics metrics = parts_->state->metrics_registry().read();
  for (const core::WorkState& work : parts_->state->runtime().pending()) {
    if (work.work_kind == core::WorkKind::operation && !work.internal) ++metrics.pending;
  }
  return metrics;
}

net::any_io_executor Engine::get_executor() const {
  if (!parts_) return net::system_executor();
  return parts_->reactor->executor();
}

int gpu_count() {
  const auto driver = nccl::system_driver();
  return driver && driver->load().empty() ? driver->device_count() : 0;
}

}  // namespace tutti
