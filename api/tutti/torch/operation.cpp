#include "tutti/torch/operation.hpp"

#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <deque>
#include <utility>

#include "tutti/torch/errors.hpp"
#include "tutti/torch/per_process.hpp"
#include "tutti/torch/streams.hpp"

namespace tutti::pytorch {
namespace {

struct UnreapedOperations {
  void push(std::shared_ptr<Operation> operation) {
    const std::scoped_lock lock(mutex);
    queue.push_back(std::move(operation));
  }
  std::shared_ptr<Operation> pop() {
    const std::scoped_lock lock(mutex);
    if (queue.empty()) return nullptr;
    std::shared_ptr<Operation> first = std::move(queue.front());
    queue.pop_front();
    return first;
  }
  std::size_t size() {
    const std::scoped_lock lock(mutex);
    return queue.size();
  }

  std::mutex mutex;
  std::deque<std::shared_ptr<Operation>> queue;
};

}  // namespace

std::shared_ptr<Operation> Operation::make(tutti::Work work, Staging staging,
                                           WorldRanks world_ranks,
                                           std::optional<c10::Stream> stream, bool is_side_stream) {
  auto made = std::make_shared<Operation>();
  const std::scoped_lock lock(made->mutex_);
  made->work_ = std::move(work);
  made->world_ranks_ = std::move(world_ranks);
  made->stream_ = stream;
  made->staging_ = std::move(staging);
  made->outlasts_work_ = is_side_stream && made->staging_.has_steps();
  per_process<UnreapedOperations>().push(made);
  if (!stream) return made;
  if (made->staging_.has_steps()) {
    const c10::StreamGuard guard(*stream);
    made->staging_.write_back();
  }
  if (is_side_stream) {
    made->end_ = record_event(*stream);
  } else {
    // The allocator keeps the caller's stream in order, so the tensors go once the lock is free.
    staging = std::exchange(made->staging_, {});
  }
  return made;
}

Staging Operation::finish() {
  const std::scoped_lock lock(mutex_);
  staging_.write_back();
  return std::exchange(staging_, {});
}

bool Operation::block(Timeout::Duration limit) {
  if (!block_on(work_, *world_ranks_, limit)) return false;
  write_back();
  return true;
}

void Operation::write_back() {
  if (!stream_) finish();
}

void Operation::join_current_stream() {
  if (!stream_) return;
  const c10::Stream current = current_stream(stream_->device());
  if (end_) {
    end_->block(current);
  } else if (current != *stream_) {
    record_event(*stream_)->block(current);
  }
  finish();
}

// It does not ask for the outcome, so a failure still counts as one that the program has not seen.
bool Operation::try_reap() {
  if (!work_.done() || !work_.released()) return false;
  const Staging staging = finish();
  if (stream_ && outlasts_work_) {
    const c10::impl::VirtualGuardImpl gpu(stream_->device_type());
    for (const at::Tensor& tensor : staging.held())
      gpu.recordDataPtrOnStream(tensor.storage().data_ptr(), *stream_);
  }
  return true;
}

void Operation::reap(std::size_t count) {
  auto& unreaped = per_process<UnreapedOperations>();
  for (; count != 0; --count) {
    std::shared_ptr<Operation> operation = unreaped.pop();
    if (!operation) return;
    if (!operation->try_reap()) unreaped.push(std::move(operation));
  }
}

void Operation::reap_some() { reap(2); }
void Operation::reap_all() { reap(per_process<UnreapedOperations>().size()); }

}  // namespace tutti::pytorch
