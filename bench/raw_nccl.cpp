// It calls the driver's event functions, which are quicker than the runtime's.

#include <bit>
#include <span>
#include <stdexcept>

#include "gpu.hpp"
#include "nccl/driver/libraries.hpp"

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

  Call bind(const Operation& o, const void* in, void* out) override {
    constexpr std::array types{ncclInt8,    ncclUint8,    ncclInt32,      ncclUint32,
                               ncclInt64,   ncclUint64,   ncclFloat16,    ncclFloat32,
                               ncclFloat64, ncclBfloat16, ncclFloat8e4m3, ncclFloat8e5m2};
    constexpr std::array ops{ncclSum, ncclProd, ncclMin, ncclMax, ncclAvg};
    const ncclDataType_t type = types.at(static_cast<std::size_t>(o.type));
    const ncclRedOp_t op = ops.at(static_cast<std::size_t>(o.op));
    const std::size_t n = o.block;
    const int root = o.root;
    switch (o.kind) {
      case Kind::all_reduce:
        return [=, this] { check(api_.ncclAllReduce(in, out, n, type, op, comm_, stream_)); };
      case Kind::broadcast:
        return [=, this] { check(api_.ncclBroadcast(out, out, n, type, root, comm_, stream_)); };
      case Kind::reduce:
        return [=, this] { check(api_.ncclReduce(in, out, n, type, op, root, comm_, stream_)); };
      case Kind::all_gather:
        return [=, this] { check(api_.ncclAllGather(in, out, n, type, comm_, stream_)); };
      case Kind::reduce_scatter:
        return [=, this] { check(api_.ncclReduceScatter(in, out, n, type, op, comm_, stream_)); };
      default:
        return bind_exchange(o, type, static_cast<const std::byte*>(in),
                             static_cast<std::byte*>(out));
    }
  }

  void enqueue(std::span<const Call> calls) override {
    if (calls.size() == 1) return calls.front()();
    check(api_.ncclGroupStart());
    for (const Call& call : calls) call();
    check(api_.ncclGroupEnd());
  }

  void launch(CUgraphExec_st* graph) override { check(api_.cuGraphLaunch(graph, stream_)); }

  std::shared_ptr<void> register_memory(const tutti::Buffer& memory) override {
    void* handle = nullptr;
    check(api_.ncclCommRegister(comm_, memory.data(), memory.count() * size_of(memory.type()),
                                &handle));
    return {handle, [this](void* own) { api_.ncclCommDeregister(comm_, own); }};
  }

  void finish() override {
    check(api_.cuEventRecord(event_, stream_));
    CUresult result = CUDA_ERROR_NOT_READY;
    while (result == CUDA_ERROR_NOT_READY) result = api_.cuEventQuery(event_);
    check(result);
  }

 private:
  Call bind_exchange(const Operation& o, ncclDataType_t type, const std::byte* in, std::byte* out) {
    struct Message {
      int peer;
      std::size_t offset;
      std::size_t count;
    };
    const std::size_t width = size_of(o.type);
    std::vector<Message> sends;
    std::vector<Message> receives;
    for (int peer = 0; peer < o.size; ++peer) {
      for (const Operation::Piece& piece : o.seen_by(peer).pieces()) {
        if (piece.source == o.rank)
          sends.push_back({peer, piece.source_offset * width, piece.count});
        if (peer == o.rank) receives.push_back({piece.source, piece.offset * width, piece.count});
      }
    }
    return [=, this] {
      check(api_.ncclGroupStart());
      for (const Message& m : sends)
        check(api_.ncclSend(in + m.offset, m.count, type, m.peer, comm_, stream_));
      for (const Message& m : receives)
        check(api_.ncclRecv(out + m.offset, m.count, type, m.peer, comm_, stream_));
      check(api_.ncclGroupEnd());
    };
  }

  const tutti::nccl::Libraries& api_ = api();
  CUstream stream_;
  ncclComm_t comm_ = nullptr;
  CUevent event_ = nullptr;
};

}  // namespace

RawNccl::Id make_raw_id() {
  ncclUniqueId id{};
  check(api().ncclGetUniqueId(&id));
  return std::bit_cast<RawNccl::Id>(id);
}

std::unique_ptr<RawNccl> make_raw_nccl(const RawNccl::Id& id, int rank, int size,
                                       tutti::Stream stream) {
  return std::make_unique<Baseline>(std::bit_cast<ncclUniqueId>(id), rank, size, stream.handle());
}

}  // namespace bench
