#pragma once

#include <torch/headeronly/version.h>

#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "tutti/torch/engines.hpp"
#include "tutti/torch/issuer.hpp"

namespace tutti::pytorch {

/// A torch.distributed backend for CPU and CUDA tensors. Its errors are BackendErrors.
class Backend final : public c10d::Backend {
 public:
  using Tensors = std::vector<at::Tensor>;
  using TensorLists = std::vector<Tensors>;

  /// It takes `group` over, and `shutdown` ends it. If the group's job is only a part of the world,
  /// `world_ranks` says which, for errors.
  explicit Backend(Group group, std::chrono::milliseconds timeout = kBackendDefaultTimeout,
                   std::string name = "world", std::vector<int> world_ranks = {});

  /// Only `ranks` call it.
  c10::intrusive_ptr<Backend> subgroup(const std::vector<int>& ranks,
                                       std::chrono::milliseconds timeout, const std::string& name);
  [[nodiscard]] const Group& group() const { return issuer().groups().host().group; }
  [[nodiscard]] std::chrono::milliseconds timeout() const { return issuer().timeout(); }

  // NOLINTNEXTLINE(readability-const-return-type): torch's signature
  const std::string getBackendName() const override { return "tutti"; }
  c10::intrusive_ptr<Options> getBackendOptions() override;
  void setTimeout(std::chrono::milliseconds timeout) override { issuer().set_timeout(timeout); }
  void setSequenceNumberForGroup() override {}
  std::uint64_t getSequenceNumberForGroup() override { return issuer().issued(); }
  c10d::ErrorType getError() override;
  void eagerConnectSingleDevice(at::Device device) override;
  bool supportsSplitting() const override { return true; }
  c10::intrusive_ptr<c10d::Backend> split(const c10::intrusive_ptr<c10d::Store>& store,
                                          const std::vector<int>& ranks,
                                          const c10::intrusive_ptr<Options>& opts) override;
  void waitForPendingWorks() override { issuer().groups().flush(timeout()); }
  void abort() override;
  void shutdown() override;

#ifdef C10D_BACKEND_HAS_RECONFIGURE
  /// A backend with no peers until its first `reconfigure`. All its peers will share `store`.
  Backend(c10::intrusive_ptr<c10d::Store> store, int rank, int size,
          std::chrono::milliseconds timeout);
  bool supportsReconfigure() const override { return store_ != nullptr; }
  c10d::ReconfigureHandle get_reconfigure_handle() const override { return handle_; }
  WorkPtr reconfigure(const c10d::ReconfigureOptions& opts) override;
#endif

  bool supportsCoalescing() const override { return true; }
  void startCoalescing() override { issuer().start_coalescing(); }
  WorkPtr endCoalescing() override { return issuer().end_coalescing(); }

  // Torch's callers always pass the options.
  WorkPtr broadcast(Tensors& tensors, const c10d::BroadcastOptions& opts) override;
  WorkPtr allreduce(Tensors& tensors, const c10d::AllreduceOptions& opts) override;
  WorkPtr allreduce_sparse(Tensors& tensors, const c10d::AllreduceOptions& opts) override;
  WorkPtr allreduce_coalesced(Tensors& tensors,
                              const c10d::AllreduceCoalescedOptions& opts) override;
  WorkPtr reduce(Tensors& tensors, const c10d::ReduceOptions& opts) override;
  WorkPtr allgather(TensorLists& outputs, Tensors& inputs,
                    const c10d::AllgatherOptions& opts) override;
  WorkPtr _allgather_base(at::Tensor& output, at::Tensor& input,
                          const c10d::AllgatherOptions& opts) override;
  WorkPtr allgather_coalesced(TensorLists& outputs, Tensors& inputs,
                              const c10d::AllgatherOptions& opts) override;
  WorkPtr allgather_into_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                          const c10d::AllgatherOptions& opts) override;
  WorkPtr gather(TensorLists& outputs, Tensors& inputs, const c10d::GatherOptions& opts) override;
#if TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= 16
  WorkPtr gather_single(at::Tensor& output, at::Tensor& input,
                        const c10d::GatherOptions& opts) override;
#endif
  WorkPtr scatter(Tensors& outputs, TensorLists& inputs, const c10d::ScatterOptions& opts) override;
  WorkPtr reduce_scatter(Tensors& outputs, TensorLists& inputs,
                         const c10d::ReduceScatterOptions& opts) override;
  WorkPtr _reduce_scatter_base(at::Tensor& output, at::Tensor& input,
                               const c10d::ReduceScatterOptions& opts) override;
  WorkPtr reduce_scatter_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                          const c10d::ReduceScatterOptions& opts) override;
  WorkPtr alltoall_base(at::Tensor& output, at::Tensor& input,
                        std::vector<std::int64_t>& output_splits,
                        std::vector<std::int64_t>& input_splits,
                        const c10d::AllToAllOptions& opts) override;
  WorkPtr alltoall(Tensors& outputs, Tensors& inputs, const c10d::AllToAllOptions& opts) override;
  WorkPtr send(Tensors& tensors, int peer, int tag) override;
  WorkPtr recv(Tensors& tensors, int peer, int tag) override;
  WorkPtr recvAnysource(Tensors& tensors, int tag) override { return recv(tensors, any_peer, tag); }
  WorkPtr barrier(const c10d::BarrierOptions& opts) override;
  void monitoredBarrier(const c10d::BarrierOptions& opts, bool wait_all_ranks) override;

 private:
  [[nodiscard]] Issuer& issuer() const;

  std::unique_ptr<Issuer> issuer_;
  // These are for `reconfigure`.
  c10::intrusive_ptr<c10d::Store> store_;
  std::string handle_;
  std::chrono::milliseconds first_timeout_{};
};

}  // namespace tutti::pytorch
