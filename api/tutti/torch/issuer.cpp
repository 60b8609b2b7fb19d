#include "tutti/torch/issuer.hpp"

#include <ATen/record_function.h>

#include <utility>

#include "tutti/torch/streams.hpp"

namespace tutti::pytorch {
namespace {

/// Removes the options that belong to a batch's start, and not to its calls.
Options take_batch_options(Request& request) {
  return {.on = std::exchange(request.options.on, {}),
          .timeout = std::exchange(request.options.timeout, {})};
}

}  // namespace

const Groups::Member& Issuer::member_for(const Request& request) {
  const c10::Device device = request.staging.device();
  if (device.is_cuda()) return groups_->on_gpu(device, request.peer, timeout());
  // Nothing waits for a GPU's works, so their failure is raised at the next call of either kind.
  if (groups_->gpu()) {
    if (Error error = groups_->error()) throw BackendError(std::move(error));
  }
  return groups_->host();
}

WorkPtr Issuer::start(Request& request, c10::function_ref<tutti::Work(const Group&)> call) {
  Operation::reap_some();
  Staging& staging = request.staging;
  const bool is_profiled = at::hasCallbacks();
  auto handle = c10::make_intrusive<TorchWork>(
      groups_->host().group.rank(), request.type, is_profiled ? request.title : nullptr,
      is_profiled ? std::optional(staging.held()) : std::nullopt, staging.take_results());
  if (!request.options.timeout) request.options.timeout = timeout();

  std::unique_lock lock(call_mutex_);
  const Groups::Member& member = member_for(request);
  std::optional<c10::Stream> stream;
  if (member.side_stream) {
    stream = current_stream(staging.device());
    if (request.is_async) {
      record_event(*stream)->block(*member.side_stream);
      stream = member.side_stream;
    }
    request.options.on = handle_of(*stream);
  }
  tutti::Work work = call(member.group);
  ++issued_;
  lock.unlock();

  if (work.done()) block_on(work, *member.world_ranks);
  handle->attach(Operation::make(std::move(work), std::move(staging), member.world_ranks, stream,
                                 stream && request.is_async));
  return handle;
}

WorkPtr Issuer::issue_batch(Request& request, c10::function_ref<void(const Batch&)> fill) {
  const std::shared_ptr<Coalesced> coalesced = own_coalesced(false);
  if (!coalesced) {
    return start(request, [&](const Group& group) {
      const Options of_batch = take_batch_options(request);
      const Batch batch = group.batch();
      fill(batch);
      return batch.start(of_batch, request.site);
    });
  }
  try {
    coalesced->request.staging.merge(std::move(request.staging));
    coalesced->request.is_async = request.is_async;
    coalesced->request.options = take_batch_options(request);
    const std::scoped_lock lock(call_mutex_);
    if (!coalesced->batch) coalesced->batch = member_for(coalesced->request).group.batch();
    fill(*coalesced->batch);
    return {};
  } catch (...) {
    own_coalesced(true);  // Torch does not end the coalescing after an exception.
    throw;
  }
}

std::shared_ptr<Issuer::Coalesced> Issuer::own_coalesced(bool take) const {
  const std::scoped_lock lock(coalesced_mutex_);
  const auto found = coalesced_.find(std::this_thread::get_id());
  if (found == coalesced_.end()) return nullptr;
  return take ? coalesced_.extract(found).mapped() : found->second;
}

bool Issuer::is_coalescing() const { return own_coalesced(false) != nullptr; }

void Issuer::start_coalescing() {
  auto fresh = std::make_shared<Coalesced>();
  const std::scoped_lock lock(coalesced_mutex_);
  std::swap(coalesced_[std::this_thread::get_id()], fresh);
}

WorkPtr Issuer::end_coalescing() {
  const std::shared_ptr<Coalesced> coalesced = own_coalesced(true);
  if (!coalesced) refuse("this thread is not coalescing; start the coalescing first");
  Request& request = coalesced->request;
  return start(request, [&](const Group& group) {
    if (!coalesced->batch) coalesced->batch = group.batch();
    return coalesced->batch->start(request.options, request.site);
  });
}

}  // namespace tutti::pytorch
