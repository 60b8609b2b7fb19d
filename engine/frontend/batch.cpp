#include "tutti/batch.hpp"

#include <exception>
#include <new>

#include "core/validate.hpp"
#include "frontend/access.hpp"

namespace tutti {

Batch& Batch::operator=(Batch&& other) noexcept {
  Batch taken(std::move(other));
  std::swap(group_, taken.group_);
  std::swap(work_, taken.work_);
  return *this;
}

Batch::~Batch() {  // NOLINT(bugprone-exception-escape): see core::Lock
  if (!work_ || !detail::usable(group_) || std::uncaught_exceptions() != 0) return;
  const core::Lock lock(group_->runtime());
  group_->runtime().log(
      LogLevel::warning,
      core::format(
          "the batch from {}:{} was dropped with no start(), so none of its operations has run",
          work_->where.file_name(), work_->where.line()));
}

const Batch& Batch::accept(const detail::Request& request, const Options& options,
                           CallSite where) const try {
  if (!detail::usable(group_)) return *this;
  if (!work_) work_ = detail::make_work(group_, core::WorkKind::operation, "batch", where);
  core::add_call(*work_, request, options);
  core::check_entry_options(*work_, options);
  return *this;
} catch (const std::bad_alloc&) {
  detail::out_of_memory(group_, "batch", where);  // The batch's start then reports the failure.
  return *this;
}

detail::WorkRef Batch::take_work(CallSite where) const {
  detail::WorkRef work = work_
                             ? std::move(work_)
                             : detail::make_work(group_, core::WorkKind::operation, "batch", where);
  work->where = where;
  return work;
}

Work Batch::start(const Options& options, CallSite where) const try {
  if (!detail::usable(group_)) return detail::closed();
  detail::WorkRef work = take_work(where);
  if (work->calls.size() == 1) work->name = core::traits(work->calls.front().kind).name;
  // An empty batch with a stream is a device one, so that it can be ordered like any other.
  if (work->calls.empty() && (options.on || options.after) && group_->why_no_device.empty()) {
    work->memory = Memory::device;
  }
  core::check_start_options(*work, options);
  core::set_options(*work, options);
  core::check_together(*work);
  return detail::submit(std::move(work));
} catch (const std::bad_alloc&) {
  return detail::Access::make<Work>(detail::out_of_memory(group_, "batch", where));
}

BasicWork<Plan> Batch::plan(const Options& options, CallSite where) const {
  if (!detail::usable(group_)) return detail::closed<BasicWork<Plan>>();
  detail::WorkRef work = take_work(where);
  work->name = "plan";
  work->graph_mode = core::GraphMode::planned;
  work->internal = true;
  if (work->calls.empty()) work->memory = Memory::device;
  if (work->memory != Memory::device || !group_->why_no_device.empty()) {
    core::refuse(*work, core::invalid("a plan is a CUDA graph, and takes only operations on device "
                                      "memory; start a host batch each time"));
  } else if (options.on || options.after) {
    core::refuse(
        *work, core::invalid(
                   "a stream is set, but a plan does not run yet; give the stream to its start()"));
  }
  core::check_start_options(*work, options);
  core::set_options(*work, options);
  core::check_together(*work);
  return detail::submit<BasicWork<Plan>>(std::move(work));
}

}  // namespace tutti
