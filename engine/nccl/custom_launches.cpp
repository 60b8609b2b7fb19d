#include "nccl/custom_launches.hpp"

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <exception>
#include <memory>
#include <thread>
#include <utility>

#include "core/validate.hpp"
#include "nccl/device_backend.hpp"
#include "nccl/enqueue.hpp"
#include "nccl/scratch.hpp"

namespace tutti::nccl {
namespace {

using core::WorkState;

void attach(WorkState& work, std::shared_ptr<CustomLaunch> launch) {
  work.custom_launch = launch.get();
  work.owners.push_back(std::move(launch));
}

/// Returns pending if the group's teardown interrupts it.
Status wait_for_stream(const WorkState& work, StreamHandle stream) {
  using namespace std::chrono_literals;
  DeviceBackend& backend = device_backend(*work.group);
  Driver& driver = backend.device()->driver();
  Communicator& communicator = backend.lifecycle().communicator();
  Event event = device_work(work).done;
  Status status = driver.record_event(event, stream);
  if (!status.ok()) return status;
  for (const core::TimePoint start = core::Clock::now(); !communicator.interrupted();) {
    if (status = driver.query_event(event); !status.pending()) return status;
    if (status = communicator.health(); status.bad()) return status;
    const core::Duration waited = core::Clock::now() - start;
    waited < 1ms ? std::this_thread::yield()
                 : std::this_thread::sleep_for(std::min<core::Duration>(waited / 100, 1ms));
  }
  return {Status::Outcome::pending};
}

/// An all-gather of host values through the communicator, so that it has its place in the launch
/// order. It waits for all that is on the stream.
template <class T>
Status share(const WorkState& work, const std::vector<T>& own, std::vector<T>& all,
             StreamHandle stream) {
  const core::GroupState& group = *work.group;
  all = own;
  if (group.size() == 1) return {};
  DeviceBackend& backend = device_backend(group);
  Driver& driver = backend.device()->driver();
  const std::span bytes = std::as_bytes(std::span(own));
  all.resize(own.size() * group.members.size());
  Scratch scratch(driver, stream);
  std::byte* rows = nullptr;
  Status status = scratch.add(all.size() * sizeof(T), rows);
  if (!status.ok()) return status;
  std::byte* const own_row = rows + (static_cast<std::size_t>(group.rank) * bytes.size());
  const NcclOp gather{core::Kind::all_gather, DataType::uint8, {}, 0, own_row, rows, bytes.size()};
  status = driver.upload(own_row, bytes, stream);
  if (status.ok()) status = backend.lifecycle().communicator().launch({&gather, 1}, stream);
  if (status.ok()) status = wait_for_stream(work, stream);
  return status.ok() ? driver.download(std::as_writable_bytes(std::span(all)), rows, stream)
                     : status;
}

class Loan final : public CustomLaunch {
 public:
  explicit Loan(std::function<int(ncclComm*, StreamHandle)> function)
      : function_(std::move(function)) {}

  Status run(WorkState& work, StreamHandle stream) override {
    DeviceBackend& backend = device_backend(*work.group);
    return backend.lifecycle().communicator().submit([&](Comm comm) {
      try {
        return backend.device()->driver().status_of_foreign_call(
            function_(reinterpret_cast<ncclComm*>(comm), stream));
      } catch (const std::exception& error) {
        return note_exception(work, error.what());
      } catch (...) {
        return note_exception(work, "an unknown exception");
      }
    });
  }

 private:
  Status note_exception(const WorkState& work, std::string_view what) {
    group_failure = work.group->error_by_rank(
        work.group->rank, Errc::aborted,
        core::format("gave with_nccl a function that threw: {}", core::clip(what, 2000)));
    return {};
  }

  std::function<int(ncclComm*, StreamHandle)> function_;
};

class SymmetricAllocation final : public CustomLaunch {
 public:
  Status run(WorkState& work, StreamHandle stream) override {
    const core::Call& call = work.calls.front();
    const std::size_t bytes = call.out.each * size_of(call.type);
    if (bytes == 0) return {};
    DeviceBackend& backend = device_backend(*work.group);
    SymmetricMemory& symmetric = backend.symmetric_memory();
    std::shared_ptr<std::byte> memory = backend.memory().allocate_unregistered(bytes, allocated_);

    // Each rank says which windows it has dropped, and then whether it has the new memory.
    std::vector<std::uint8_t> own = symmetric.dropped_windows();
    own.push_back(memory ? 1 : 0);
    std::vector<std::uint8_t> all;
    if (const Status status = share(work, own, all, stream); !status.ok()) return status;
    for (std::size_t i = 0; i < all.size(); ++i) {
      if (all[i] != 0) continue;
      own[i % own.size()] = 0;
      if ((i + 1) % own.size() == 0) short_rank_ = static_cast<int>(i / own.size());
    }
    symmetric.free_windows(std::span(own).first(own.size() - 1));
    if (own.back() == 0) return {};
    return symmetric.add_window(std::move(memory), bytes, work.group, owner_);
  }

  core::MaybeError conclude(WorkState& work) override {
    const core::GroupState& group = *work.group;
    const core::Call& call = work.calls.front();
    if (short_rank_ >= 0) {
      const Driver& driver = device_backend(group).device()->driver();
      return group.error_by_rank(
          allocated_.bad() ? group.rank : short_rank_, Errc::device_error,
          core::format("cannot get {} bytes{}; free GPU memory, or ask for less",
                       call.out.each * size_of(call.type),
                       allocated_.bad() ? ": " + driver.describe(allocated_) : ""));
    }
    const Buffer buffer(owner_.get(), call.out.each, call.type, Memory::device);
    work.value = std::make_shared<Buffer>(buffer.owned_by(std::move(owner_)));
    return {};
  }

 private:
  Status allocated_;
  int short_rank_ = -1;  ///< One that has not got its memory.
  std::shared_ptr<std::byte> owner_;
};

/// The work's receives are placeholders, in rank order, until the ranks have shared their counts.
class ResizingExchange final : public CustomLaunch {
 public:
  Status run(WorkState& work, StreamHandle stream) override {
    const core::GroupState& group = *work.group;
    const core::Call& call = work.calls.front();
    std::vector<std::size_t> own(group.members.size());
    for (int peer = 0; std::size_t& bytes : own)
      bytes = work.block(call.in, peer++).count * size_of(call.type);
    std::vector<std::size_t> all;
    if (const Status status = share(work, own, all, stream); !status.ok()) return status;

    std::size_t total = 0;
    for (auto at = static_cast<std::size_t>(group.rank); at < all.size(); at += own.size()) {
      sizes_.push_back(all[at]);
      total += std::min(all[at], SIZE_MAX - total);
    }
    group_failure = core::check_arrival(work, total);
    if (group_failure) return {};
    place_receives(device_work(work).ops);
    DeviceBackend& backend = device_backend(group);
    return enqueue(*backend.device(), backend.lifecycle().communicator(), work, stream);
  }

  core::MaybeError conclude(WorkState& work) override {
    work.resizable->report(sizes_);
    return {};
  }

 private:
  void place_receives(std::vector<NcclOp>& ops) const {
    std::size_t offset = 0;
    for (NcclOp& nccl_op : ops) {
      if (nccl_op.kind != core::Kind::recv) continue;
      const std::size_t bytes = sizes_[static_cast<std::size_t>(nccl_op.peer)];
      nccl_op.out += std::exchange(offset, offset + bytes);
      nccl_op.count = bytes / size_of(nccl_op.type);
    }
    std::erase_if(ops, [](const NcclOp& nccl_op) { return nccl_op.count == 0; });
  }

  std::vector<std::size_t> sizes_;  ///< In bytes, by sender.
};

}  // namespace

void lend_at_launch(WorkState& work, std::function<int(ncclComm*, StreamHandle)> function) {
  attach(work, std::make_shared<Loan>(std::move(function)));
}

void allocate_at_launch(WorkState& work) { attach(work, std::make_shared<SymmetricAllocation>()); }

void learn_counts_at_launch(WorkState& work) { attach(work, std::make_shared<ResizingExchange>()); }

}  // namespace tutti::nccl
