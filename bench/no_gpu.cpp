#include <stdexcept>

#include "gpu.hpp"

namespace bench {
namespace {

[[noreturn]] void refuse() {
  throw std::runtime_error("this build has no CUDA; use --backend host");
}

}  // namespace

tutti::Stream open_gpu(int /*device*/) { refuse(); }
std::string describe_gpu() { refuse(); }
std::size_t gpu_memory_in_use() { refuse(); }
std::size_t gpu_memory_free() { refuse(); }
std::size_t gpu_memory_in_pools() { refuse(); }
std::shared_ptr<void> allocate_on_gpu(std::size_t /*bytes*/) { refuse(); }
void copy_with_gpu(void* /*to*/, const void* /*from*/, std::size_t /*bytes*/) { refuse(); }
std::shared_ptr<CUgraphExec_st> make_graph(tutti::Stream /*stream*/,
                                           const std::function<void()>& /*fill*/) {
  refuse();
}
std::function<void()> hold_stream(tutti::Stream /*stream*/) { refuse(); }
RawNccl::Id make_raw_id() { refuse(); }
std::unique_ptr<RawNccl> make_raw_nccl(const RawNccl::Id& /*id*/, int /*rank*/, int /*size*/,
                                       tutti::Stream /*stream*/) {
  refuse();
}

}  // namespace bench
