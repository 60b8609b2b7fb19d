// How a group or a whole engine ends: by a shutdown, or by an abort.

#include "lifecycle/shutdown.hpp"
#include "core/util/error_data.hpp"
#include "frontend/access.hpp"
#include "lifecycle/engine_state.hpp"

namespace tutti {
namespace {

/// Shuts down `group`, or if that is null the runtime's whole engine.
BasicWork<ShutdownReport> shut_down(core::Runtime& runtime, std::shared_ptr<core::GroupState> group,
                                    Timeout timeout) {
  detail::WorkRef work = runtime.make_work(core::WorkKind::lifecycle, "shutdown", {});
  work->group = std::move(group);
  work->timeout = timeout.value_or(std::chrono::seconds(30));
  core::Lock lock(runtime);
  if (const core::MaybeError fault = core::check_timeout("timeout", timeout)) {
    runtime.finish(*work, work->make_error(*fault));
  } else {
    lifecycle::start_shutdown(lock, *work);
  }
  return detail::Access::make<BasicWork<ShutdownReport>>(std::move(work));
}

/// "aborted: reason", with the reason cut to a length that a notice can carry.
std::string abort_reason(std::string_view reason) {
  return reason.empty() ? "aborted" : core::format("aborted: {}", core::clip(reason, 2000));
}

}  // namespace

template <>
ShutdownReport detail::make_value<ShutdownReport>(const std::shared_ptr<void>& value) {
  if (!value) return {};
  const auto& result = *static_cast<const lifecycle::ShutdownResult*>(value.get());
  return Access::make<ShutdownReport>(result.cut_off, result.obstacle);
}

std::span<const Error> ShutdownReport::cut_off() const noexcept {
  for (const Error& error : cut_off_) core::mark_seen(error);
  return cut_off_;
}

BasicWork<ShutdownReport> Group::shutdown(Timeout timeout) const {
  if (detail::usable(state_)) return shut_down(state_->runtime(), state_, timeout);
  // There is nothing to shut down, as for the ranks that a split left out.
  detail::WorkRef work = detail::closed_work();
  work->error = {};
  return detail::Access::make<BasicWork<ShutdownReport>>(std::move(work));
}

void Group::abort(std::string_view reason) const {
  if (!detail::usable(state_)) return;
  const std::shared_ptr<core::GroupState> group = state_;
  const core::Lock lock(group->runtime());
  group->fail(group->error_by_rank(rank_, Errc::aborted, abort_reason(reason)));
  core::mark_seen(group->error());
}

// NOLINTBEGIN(readability-make-member-function-const): they change the engine
BasicWork<ShutdownReport> Engine::shutdown(Timeout timeout) {
  lifecycle::EngineState* const state = detail::Access::usable_state(*this);
  if (state == nullptr) return Group().shutdown(timeout);
  return shut_down(state->runtime(), nullptr, timeout);
}

void Engine::abort(std::string_view reason) {
  lifecycle::EngineState* const state = detail::Access::usable_state(*this);
  if (state == nullptr) return;
  const core::Lock lock(state->runtime());
  state->abort({Errc::aborted, abort_reason(reason)});
}
// NOLINTEND(readability-make-member-function-const)

}  // namespace tutti
