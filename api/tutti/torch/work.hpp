#pragma once

#include <torch/csrc/distributed/c10d/Work.hpp>

#include <memory>
#include <vector>

#include "tutti/torch/operation.hpp"

namespace tutti::pytorch {

using WorkPtr = c10::intrusive_ptr<c10d::Work>;

/// Torch's handle to an Operation.
class TorchWork final : public c10d::Work {
 public:
  /// `title` and `inputs` are for the profiler, and `title` is null if none is running.
  TorchWork(int rank, c10d::OpType type, const char* title,
            const std::optional<std::vector<at::Tensor>>& inputs, std::vector<at::Tensor> results)
      : c10d::Work(rank, type, title, inputs), results_(std::move(results)) {}
  void attach(std::shared_ptr<Operation> operation);

  /// On a GPU it only makes the current stream wait, unless it is given a timeout.
  bool wait(std::chrono::milliseconds timeout) override;
  void synchronize() override;
  void blockCurrentStream() override { synchronize(); }
  bool isCompleted() override;
  bool isSuccess() const override { return exception() == nullptr; }
  std::exception_ptr exception() const override;
  int sourceRank() const override { return operation_->work().received().peer; }
  std::vector<at::Tensor> result() override { return results_; }
  void abort() override { operation_->work().cancel(); }
  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override;

 private:
  void end_profile();
  void complete_later(c10::intrusive_ptr<c10::ivalue::Future> future);

  std::shared_ptr<Operation> operation_;
  std::vector<at::Tensor> results_;
  std::once_flag profile_ended_;
  std::once_flag future_made_;
  c10::intrusive_ptr<c10::ivalue::Future> future_;
};

/// Waits for the callbacks of futures. Their works must have ended.
void drain_futures();

}  // namespace tutti::pytorch
