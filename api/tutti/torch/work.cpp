#include "tutti/torch/work.hpp"

#include <c10/core/StreamGuard.h>

#include <array>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

#include "tutti/torch/errors.hpp"
#include "tutti/torch/per_process.hpp"

#ifdef TUTTI_BOOST_ASIO
#include <boost/asio/bind_executor.hpp>
#include <boost/asio/thread_pool.hpp>
#else
#include <asio/bind_executor.hpp>
#include <asio/thread_pool.hpp>
#endif

namespace tutti::pytorch {
namespace {

/// The threads that complete futures, and so run their callbacks. One thread keeps those in order,
/// which they need if they start collectives. But a callback may also wait for a future that it has
/// made, as PowerSGD's does. So that future goes to the next thread.
struct FutureThreads {
  static inline thread_local std::size_t next = 0;

  net::thread_pool& at(std::size_t level) {
    const std::scoped_lock lock(mutex);
    std::optional<net::thread_pool>& thread = threads.at(level);
    return thread ? *thread : thread.emplace(1);
  }

  std::mutex mutex;
  std::array<std::optional<net::thread_pool>, 4> threads;
  std::atomic<int> incomplete = 0;
};

}  // namespace

void TorchWork::attach(std::shared_ptr<Operation> operation) {
  operation_ = std::move(operation);
  if (operation_->stream()) end_profile();
}

void TorchWork::end_profile() {
  std::call_once(profile_ended_, [this] { finish(); });
}

bool TorchWork::wait(std::chrono::milliseconds timeout) {
  if (timeout > kNoTimeout) {
    if (!operation_->block(Timeout(timeout).value_or({}))) {
      throw BackendError(Error(
          Errc::timed_out,
          c10::str("the wait has timed out after ", timeout.count(), " ms; the work goes on")));
    }
  } else if (!operation_->stream() || operation_->work().done()) {
    operation_->block();
  }
  // What the program has issued before a barrier is expected to be complete after it.
  if (opType_ == c10d::OpType::BARRIER) Operation::reap_all();
  end_profile();
  synchronize();
  return true;
}

void TorchWork::synchronize() {
  operation_->join_current_stream();
  c10d::Work::synchronize();
}

bool TorchWork::isCompleted() {
  if (!operation_->work().done()) return false;
  operation_->write_back();
  end_profile();
  return operation_->has_left_its_stream();
}

std::exception_ptr TorchWork::exception() const {
  try {
    if (operation_->work().done()) operation_->block();
    return nullptr;
  } catch (const std::exception&) {
    return std::current_exception();
  }
}

c10::intrusive_ptr<c10::ivalue::Future> TorchWork::getFuture() {
  std::call_once(future_made_, [this] {
    const std::optional<c10::Stream>& stream = operation_->stream();
    std::vector<c10::Device> devices;
    if (stream) devices.push_back(stream->device());
    future_ = c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors(), devices);
    if (!stream) return complete_later(future_);
    // Its consumers wait for an event that this records.
    const c10::StreamGuard guard(*stream);
    future_->markCompleted(results_);
  });
  return future_;
}

void TorchWork::complete_later(c10::intrusive_ptr<c10::ivalue::Future> future) {
  auto& threads = per_process<FutureThreads>();
  const std::size_t level = FutureThreads::next;
  auto complete = [&threads, level, self = c10::intrusive_ptr<TorchWork>::reclaim_copy(this),
                   future = std::move(future)](const Error&) mutable {
    FutureThreads::next = (level + 1) % threads.threads.size();
    const std::exception_ptr failure = self->exception();
    self->end_profile();
    failure ? future->setError(failure) : future->markCompleted(self->results_);
    self.reset();  // These may take the GIL, so they come before the exit can go on.
    future.reset();
    if (--threads.incomplete == 0) threads.incomplete.notify_all();
  };
  ++threads.incomplete;
  operation_->work().wait(net::bind_executor(threads.at(level), std::move(complete)));
}

void drain_futures() {
  std::atomic<int>& incomplete = per_process<FutureThreads>().incomplete;
  for (int count = incomplete; count != 0; count = incomplete) incomplete.wait(count);
}

}  // namespace tutti::pytorch
