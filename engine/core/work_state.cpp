#include "core/work_state.hpp"

#include <new>

#include "core/group_state.hpp"

namespace tutti::core {

std::string WorkState::title() const {
  std::string out(name);
  if (calls.size() > 1) {
    if (name != "connect") out += core::format(" of {}", calls.size());
  } else if (!calls.empty()) {
    const Call& call = calls.front();
    if (call.number != 0) out += core::format(" #{}", call.number);
    if (is_message(call.kind) && !validation_error) {
      out += call.kind == Kind::send ? " to " : " from ";
      out += call.peer == any_peer ? "any rank" : core::format("rank {}", call.peer);
    }
  }
  if (!label.empty()) out += core::format(" [{}]", label);
  return out;
}

Error WorkState::make_error(const ErrorInfo& cause, bool buffers_released) const try {
  const std::string call =
      core::format("{}{}: ", title(), group ? core::format(" on '{}'", group->name) : "");
  // The cause may be another rank's error that names the same call. Do not repeat the prefix.
  ErrorInfo own{cause.code,
                core::format("{}{}{}", cause.text.starts_with(call) ? "" : call, cause.text,
                             buffers_released ? "" : "; the GPU has not released its buffers yet"),
                cause.culprits};
  if (!group) return {own.code, std::move(own.text), std::move(own.culprits), buffers_released};
  return group->make_error(std::move(own), buffers_released);
} catch (const std::bad_alloc&) {
  // A failure can end many works at once. Without memory, they share the group's error.
  if (!group || !group->failure() || !buffers_released) throw;
  return group->error();
}

Error WorkState::forked_error() const {
  return make_error({Errc::closed, "the work belongs to the parent of this forked process"});
}

void WorkState::reset() noexcept {
  // An assignment would cost three times as much.
  WorkFields& fields = *this;
  fields.~WorkFields();
  new (&fields) WorkFields;
  done.store(false, std::memory_order_relaxed);
  released.store(false, std::memory_order_relaxed);
  observed.store(false, std::memory_order_relaxed);
  label.clear();
  calls.clear();
  blocks.clear();
  owners.clear();
}

}  // namespace tutti::core
