// It calls the driver's event functions, which are quicker than the runtime's.

#include <span>
#include <stdexcept>

#include "core/text.hpp"
#include "gpu.hpp"
#include "nccl/libraries.hpp"

namespace bench {
namespace {

const tutti::nccl::Libraries& api() { return tutti::nccl::libraries(); }

void check(ncclResult_t result) {
  if (result != ncclSuccess)
    throw std::runtime_error(std::string("NCCL: ") + api().ncclGetErrorString(result));
}

void check(CUresult result) {
  if (result != CUDA_SUCCESS) throw std::runtime_error("CUDA: error " + std::to_string(result));
}

class Baseline final : public RawNccl {
 public:
  Baseline(const ncclUniqueId& id, int rank, int size, CUstream stream) : stream_(stream) {
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 1;
    check(api_.ncclCommInitRankConfig(&comm_, size, id, rank, &config));
    check(api_.cuEventCreate(&event_, CU_EVENT_DISABLE_TIMING));
  }
  Baseline(const Baseline&) = delete;
  Baseline& operator=(const Baseline&) = delete;
  ~Baseline() override {
    api_.cuEventDestroy(event_);
    api_.ncclCommAbort(comm_);
  }

  [[nodiscard]] std::string version() const override {
    int code = 0;
    check(api_.ncclGetVersion(&code));
    return tutti::core::text(code / 10000, ".", code / 100 % 100, ".", code % 100);
  }

  void enqueue(const Operation& op, const float* in, float* out) override {
    const std::size_t n = op.block;
    switch (op.kind) {
      case Kind::all_reduce:
        return check(api_.ncclAllReduce(in, out, n, ncclFloat, ncclSum, comm_, stream_));
      case Kind::broadcast:
        return check(api_.ncclBroadcast(out, out, n, ncclFloat, 0, comm_, stream_));
      case Kind::all_gather:
        return check(api_.ncclAllGather(in, out, n, ncclFloat, comm_, stream_));
      case Kind::reduce_scatter:
        return check(api_.ncclReduceScatter(in, out, n, ncclFloat, ncclSum, comm_, stream_));
      case Kind::sendrecv:
      case Kind::all_to_all: return exchange(op, in, out);
    }
  }

  void finish() override {
    check(api_.cuEventRecord(event_, stream_));
    CUresult result = CUDA_ERROR_NOT_READY;
    while (result == CUDA_ERROR_NOT_READY) result = api_.cuEventQuery(event_);
    check(result);
  }

 private:
  void exchange(const Operation& op, const float* in, float* out) {
    const auto pair = [&](int to, int from, std::size_t offset) {
      check(api_.ncclSend(in + offset, op.block, ncclFloat, to, comm_, stream_));
      check(api_.ncclRecv(out + offset, op.block, ncclFloat, from, comm_, stream_));
    };
    check(api_.ncclGroupStart());
    if (op.kind == Kind::sendrecv) pair(op.next(), op.previous(), 0);
    for (int peer = 0; op.kind == Kind::all_to_all && peer < op.size; ++peer) {
      pair(peer, peer, static_cast<std::size_t>(peer) * op.block);
    }
    check(api_.ncclGroupEnd());
  }

  const tutti::nccl::Libraries& api_ = api();
  CUstream stream_;
  ncclComm_t comm_ = nullptr;
  CUevent event_ = nullptr;
};

}  // namespace

asio::awaitable<std::unique_ptr<RawNccl>> make_raw_nccl(tutti::Group group, tutti::Stream stream) {
  ncclUniqueId id{};
  if (group.rank() == 0) check(api().ncclGetUniqueId(&id));
  co_await group.broadcast(id.internal, 0);
  co_return std::make_unique<Baseline>(id, group.rank(), group.size(), stream.handle());
}

}  // namespace bench
