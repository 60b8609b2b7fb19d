#include <stdexcept>

#include "gpu.hpp"

namespace bench {
namespace {

[[noreturn]] void refuse() {
  throw std::runtime_error("this build has no CUDA; use --backend host");
}

}  // namespace

tutti::Stream open_gpu(int /*device*/) { refuse(); }
std::shared_ptr<float> allocate_on_gpu(std::size_t /*count*/) { refuse(); }
void copy_floats(float* /*to*/, const float* /*from*/, std::size_t /*count*/) { refuse(); }
asio::awaitable<std::unique_ptr<RawNccl>> make_raw_nccl(tutti::Group /*group*/,
                                                        tutti::Stream /*stream*/) {
  refuse();
}

}  // namespace bench
