#pragma once

#include <memory>

#include "core/group_state.hpp"
#include "nccl/comm_lifecycle.hpp"
#include "nccl/completion_poller.hpp"
#include "nccl/device_launcher.hpp"
#include "nccl/device_work.hpp"
#include "nccl/graph_recorder.hpp"
#include "nccl/registered_memory.hpp"
#include "nccl/symmetric_memory.hpp"

namespace tutti::nccl {

/// One group's operations on GPU memory. It implements `core::Backend` through six parts, which
/// reach each other through it. Needs the runtime's lock. A function that takes a Lock lets go of
/// it around its calls to CUDA and NCCL.
class DeviceBackend final : public core::Backend {
 public:
  DeviceBackend(core::GroupState& group, std::shared_ptr<Device> device);

  [[nodiscard]] core::GroupState& group() const noexcept { return group_; }
  [[nodiscard]] const std::shared_ptr<Device>& device() const noexcept { return device_; }
  [[nodiscard]] CommLifecycle& lifecycle() noexcept { return lifecycle_; }
  [[nodiscard]] DeviceLauncher& launcher() noexcept { return launcher_; }
  [[nodiscard]] CompletionPoller& poller() noexcept { return poller_; }
  [[nodiscard]] GraphRecorder& graphs() noexcept { return graphs_; }
  [[nodiscard]] RegisteredMemory& memory() noexcept { return memory_; }
  [[nodiscard]] SymmetricMemory& symmetric_memory() noexcept { return symmetric_memory_; }

  void start(core::Lock& lock, core::WorkState& work) override { launcher_.start(lock, work); }
  void plan_connect(core::WorkState& work, std::span<const int> peers, bool everyone) override;
  bool withdraw(core::WorkState& work) override;
  void explain(const core::WorkState& work, core::ErrorInfo& cause) const override;
  void give_up(core::WorkState& work) override;
  void note_failed(const core::WorkState& work) override;
  void let_go(core::Lock& lock, const core::WorkState& work) override {
    launcher_.let_go(lock, work);
  }
  void fail() override;
  void note_departure() override;
  void close() override { lifecycle_.close(); }
  bool closed() override { return lifecycle_.reclaimed(); }

 private:
  [[nodiscard]] const core::WorkState* oldest_work() const;

  core::GroupState& group_;
  core::Runtime& runtime_;
  std::shared_ptr<Device> device_;
  CommLifecycle lifecycle_{*this};
  DeviceLauncher launcher_{*this};
  CompletionPoller poller_{*this};
  GraphRecorder graphs_{*this};
  RegisteredMemory memory_{*this};
  SymmetricMemory symmetric_memory_{*this};
};

inline DeviceBackend& device_backend(const core::GroupState& group) {
  return static_cast<DeviceBackend&>(*group.backend(Memory::device));
}

}  // namespace tutti::nccl
