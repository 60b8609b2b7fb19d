#include <algorithm>
#include <array>
#include <bit>
#include <string_view>

#include "core/ops/scalar.hpp"
#include "core/util/hash.hpp"
#include "core/util/text.hpp"
#include "nccl/driver/configuration.hpp"
#include "nccl/driver/conversion_kernels.hpp"
#include "nccl/driver/driver.hpp"
#include "nccl/driver/encryption.hpp"
#include "nccl/driver/errors.hpp"
#include "nccl/driver/fold_kernels.hpp"
#include "nccl/driver/libraries.hpp"
#include "nccl/driver/page_swap.hpp"
#include "nccl/driver/settings.hpp"
#include "nccl/driver/socket_interface.hpp"

// Each makes a call and names it in the Status.
#define TUTTI_CUDA(name, ...) from_cuda(#name, api_->name(__VA_ARGS__))
#define TUTTI_NCCL(name, ...) from_nccl(#name, api_->name(__VA_ARGS__))

namespace tutti::nccl {
namespace {

using Outcome = Status::Outcome;

Status from_cuda(const char* call, CUresult result) {
  if (result == CUDA_SUCCESS) return {};
  return {result == CUDA_ERROR_NOT_READY ? Outcome::pending : Outcome::failed, call, result};
}

[[gnu::noinline]] Status from_nccl_error(const char* call, ncclResult_t result) {
  switch (result) {
    case ncclInProgress: return {Outcome::pending, call, result};
    case ncclRemoteError: return {Outcome::remote, call, result};
    case ncclInternalError:  // As when a peer's proxy is gone.
    case ncclSystemError:
      return {is_own_system_error(libraries().ncclGetLastError(nullptr)) ? Outcome::failed
                                                                         : Outcome::remote,
              call, result};
    default: return {Outcome::failed, call, result};
  }
}

Status from_nccl(const char* call, ncclResult_t result) {
  return result == ncclSuccess ? Status{} : from_nccl_error(call, result);
}

CUcontext raw(Context context) { return reinterpret_cast<CUcontext>(context); }
CUevent raw(Event event) { return reinterpret_cast<CUevent>(event); }
ncclComm_t raw(Comm comm) { return reinterpret_cast<ncclComm_t>(comm); }
CUdeviceptr raw(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

ncclDataType_t raw(DataType type) {
  constexpr std::array types{ncclInt8,    ncclUint8,    ncclInt32,      ncclUint32,
                             ncclInt64,   ncclUint64,   ncclFloat16,    ncclFloat32,
                             ncclFloat64, ncclBfloat16, ncclFloat8e4m3, ncclFloat8e5m2};
  return types[static_cast<std::size_t>(type)];
}

ncclRedOp_t raw(Op op) {
  constexpr std::array ops{ncclSum, ncclProd, ncclMin, ncclMax, ncclAvg};
  return ops[static_cast<std::size_t>(op)];
}

struct LoadedKernels {
  CUmodule module = nullptr;
  std::array<CUfunction, kernel_names.size()> conversions{};
  std::array<CUfunction, fold_kernel_names.size()> folds{};
};

// The header that tutti is built with may be older than the NCCL that it loads.
ncclConfig_t* raw(Configuration& config) {
  static_assert(offsetof(Configuration, name) == offsetof(ncclConfig_t, commName));
  return reinterpret_cast<ncclConfig_t*>(&config);
}

class SystemDriver final : public Driver {
 public:
  std::string load() override {
    api_ = &libraries();
    return api_->problem;
  }
  int device_count() override {
    int count = 0;
    return api_->cuDeviceGetCount(&count) == CUDA_SUCCESS ? count : 0;
  }
  int compute_capability(int ordinal) override {
    CUdevice device = 0;
    int major = 0;
    int minor = 0;
    api_->cuDeviceGet(&device, ordinal);
    api_->cuDeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device);
    api_->cuDeviceGetAttribute(&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device);
    return (10 * major) + minor;
  }
  std::optional<std::string> setting(const std::string& name) override {
    return read_setting(name);
  }

  [[nodiscard]] std::string describe(const Status& status) const override {
    if (std::string_view(status.call).starts_with("nccl")) {
      const std::string hint = api_->ncclGetLastError(nullptr);
      const bool shared = hint.find("Duplicate GPU") != std::string::npos;
      return core::format(
          "{}: {}{}{}", status.call,
          api_->ncclGetErrorString(static_cast<ncclResult_t>(status.code)),
          hint.empty() ? "" : " (" + hint + ")",
          shared ? "; give each rank its own GPU, or share one through `tutti run`" : "");
    }
    const char* name = nullptr;
    const char* words = nullptr;
    api_->cuGetErrorName(static_cast<CUresult>(status.code), &name);
    api_->cuGetErrorString(static_cast<CUresult>(status.code), &words);
    if (name == nullptr || words == nullptr)
      return core::format("{}: error {}", status.call, status.code);
    return core::format("{}: {} ({})", status.call, words, name);
  }

  Status retain_context(int ordinal, Context& context) override {
    CUdevice device = 0;
    const Status status = TUTTI_CUDA(cuDeviceGet, &device, ordinal);
    if (!status.ok()) return status;
    return TUTTI_CUDA(cuDevicePrimaryCtxRetain, reinterpret_cast<CUcontext*>(&context), device);
  }
  void release_context(int ordinal) override {
    CUdevice device = 0;
    if (api_->cuDeviceGet(&device, ordinal) == CUDA_SUCCESS)
      api_->cuDevicePrimaryCtxRelease(device);
  }
  Context current_context() override {
    CUcontext context = nullptr;
    api_->cuCtxGetCurrent(&context);
    return reinterpret_cast<Context>(context);
  }
  void set_context(Context context) override { api_->cuCtxSetCurrent(raw(context)); }
  int relax_capture() override { return exchange_capture(CU_STREAM_CAPTURE_MODE_RELAXED); }
  void restore_capture(int mode) override {
    exchange_capture(static_cast<CUstreamCaptureMode>(mode));
  }

  Status create_stream(StreamHandle& stream, int priority) override {
    return TUTTI_CUDA(cuStreamCreateWithPriority, &stream, CU_STREAM_NON_BLOCKING, priority);
  }
  void destroy_stream(StreamHandle stream) override { api_->cuStreamDestroy(stream); }
  Status query_capture(StreamHandle stream, CaptureState& state) override {
    CUstreamCaptureStatus found = CU_STREAM_CAPTURE_STATUS_NONE;
    const Status status = TUTTI_CUDA(cuStreamIsCapturing, stream, &found);
    state = {};
    if (status.code == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT ||
        found == CU_STREAM_CAPTURE_STATUS_INVALIDATED) {
      state.phase = CaptureState::Phase::unusable;
      return {};
    }
    if (!status.ok() || found == CU_STREAM_CAPTURE_STATUS_NONE) return status;
    state.phase = CaptureState::Phase::active;
    const Status asked = ask_about_capture(stream, &state.id, nullptr);
    ++state.id;
    return asked;
  }
  Status create_event(Event& event) override {
    return TUTTI_CUDA(cuEventCreate, reinterpret_cast<CUevent*>(&event), CU_EVENT_DISABLE_TIMING);
  }
  void destroy_event(Event event) override { api_->cuEventDestroy(raw(event)); }
  Status record_event(Event event, StreamHandle stream) override {
    return TUTTI_CUDA(cuEventRecord, raw(event), stream);
  }
  Status wait_event(StreamHandle stream, Event event) override {
    return TUTTI_CUDA(cuStreamWaitEvent, stream, raw(event), 0);
  }
  Status query_event(Event event) override { return TUTTI_CUDA(cuEventQuery, raw(event)); }

  Status inspect(const void* pointer, Allocation& allocation) override {
    unsigned type = 0;
    unsigned managed = 0;
    CUdeviceptr start = 0;
    std::size_t size = 0;
    std::array names{CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
                     CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
                     CU_POINTER_ATTRIBUTE_RANGE_SIZE};
    std::array<void*, names.size()> values{&type, &managed, &allocation.ordinal, &start, &size};
    const Status status =
        TUTTI_CUDA(cuPointerGetAttributes, names.size(), names.data(), values.data(), raw(pointer));
    using Place = Allocation::Place;
    allocation.place = type == CU_MEMORYTYPE_DEVICE ? Place::device : Place::host;
    if (managed != 0) allocation.place = Place::managed;
    allocation.end = start + size;
    return status;
  }
  Status allocate(std::size_t bytes, std::byte*& pointer) override {
    CUdeviceptr address = 0;
    const Status status = TUTTI_CUDA(cuMemAlloc, &address, bytes);
    pointer = std::bit_cast<std::byte*>(address);
    return status;
  }
  void free(std::byte* pointer) override { api_->cuMemFree(raw(pointer)); }
  Status allocate_async(std::size_t bytes, StreamHandle stream, std::byte*& pointer) override {
    CUdeviceptr address = 0;
    const Status status = TUTTI_CUDA(cuMemAllocAsync, &address, bytes, stream);
    pointer = std::bit_cast<std::byte*>(address);
    return status;
  }
  void free_async(std::byte* pointer, StreamHandle stream) override {
    api_->cuMemFreeAsync(raw(pointer), stream);
  }
  Status copy_async(std::byte* to, const std::byte* from, std::size_t bytes,
                    StreamHandle stream) override {
    return TUTTI_CUDA(cuMemcpyDtoDAsync, raw(to), raw(from), bytes, stream);
  }
  Status upload(std::byte* to, std::span<const std::byte> from, StreamHandle stream) override {
    return TUTTI_CUDA(cuMemcpyHtoDAsync, raw(to), from.data(), from.size(), stream);
  }
  Status download(std::span<std::byte> to, const std::byte* from, StreamHandle stream) override {
    return TUTTI_CUDA(cuMemcpyDtoHAsync, to.data(), raw(from), to.size(), stream);
  }
  Status allocate_shareable(std::size_t bytes, std::byte*& pointer) override {
    return TUTTI_NCCL(ncclMemAlloc, reinterpret_cast<void**>(&pointer), bytes);
  }
  void free_shareable(std::byte* pointer) override { api_->ncclMemFree(pointer); }
  Status move_to_new_pages(std::span<std::byte> memory) override {
    std::byte* other = nullptr;
    Status status = allocate_shareable(memory.size(), other);
    if (!status.ok()) return status;
    status = TUTTI_CUDA(cuCtxSynchronize, );
    if (status.ok()) status = copy_async(other, memory.data(), memory.size(), nullptr);
    if (status.ok()) status = TUTTI_CUDA(cuCtxSynchronize, );
    if (status.ok()) status = from_cuda("cuMemMap", swap_pages(*api_, memory.data(), other));
    free_shareable(other);
    return status;
  }

  Status load_kernels(Kernels& kernels) override {
    LoadedKernels own;
    Status status =
        TUTTI_CUDA(cuModuleLoadData, &own.module, (conversion_kernels() + fold_kernels()).c_str());
    if (!status.ok()) return status;
    const auto find = [&](auto& functions, const auto& names) {
      for (std::size_t i = 0; i < names.size() && status.ok(); ++i)
        status = TUTTI_CUDA(cuModuleGetFunction, &functions.at(i), own.module, names.at(i));
    };
    find(own.conversions, kernel_names);
    find(own.folds, fold_kernel_names);
    kernels = reinterpret_cast<Kernels>(new LoadedKernels(own));
    return status;
  }
  void unload_kernels(Kernels kernels) override {
    const std::unique_ptr<LoadedKernels> loaded(reinterpret_cast<LoadedKernels*>(kernels));
    api_->cuModuleUnload(loaded->module);
  }
  Status convert(Kernels kernels, const Conversion& conversion, StreamHandle stream) override {
    const auto& loaded = *reinterpret_cast<const LoadedKernels*>(kernels);
    KernelArguments arguments = arguments_of(conversion);
    return run_kernel(loaded.conversions.at(kernel_of(conversion)), conversion.count, &arguments,
                      stream);
  }
  Status fold(Kernels kernels, const Fold& fold, StreamHandle stream) override {
    const auto& loaded = *reinterpret_cast<const LoadedKernels*>(kernels);
    FoldArguments arguments = arguments_of(fold);
    return run_kernel(loaded.folds.at(kernel_of(fold)), arguments.columns, &arguments, stream);
  }

  Status watch_graph(StreamHandle stream, std::function<void()> on_death) override {
    using Function = std::function<void()>;
    const auto die = [](void* function) {
      (*std::unique_ptr<Function>(static_cast<Function*>(function)))();
    };
    auto* const function = new Function(std::move(on_death));
    CUuserObject object = nullptr;
    Status status = TUTTI_CUDA(cuUserObjectCreate, &object, function, die, 1,
                               CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
    if (!status.ok()) {
      die(function);
      return status;
    }
    CUgraph graph = nullptr;
    status = ask_about_capture(stream, nullptr, &graph);
    if (status.ok()) status = TUTTI_CUDA(cuGraphRetainUserObject, graph, object, 1, 0);
    api_->cuUserObjectRelease(object, 1);
    return status;
  }
  Status begin_capture(StreamHandle stream) override {
    return TUTTI_CUDA(cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_RELAXED);
  }
  Status end_capture(StreamHandle stream, Executable& executable) override {
    CUgraph graph = nullptr;
    Status status = TUTTI_CUDA(cuStreamEndCapture, stream, &graph);
    if (status.ok()) status = TUTTI_CUDA(cuGraphInstantiateWithFlags, &executable, graph, 0);
    if (graph != nullptr) api_->cuGraphDestroy(graph);
    // It is not uploaded: the driver of CUDA 13.0 crashes on that if NCCL orders its launches.
    return status;
  }
  Status launch_graph(Executable executable, StreamHandle stream) override {
    return TUTTI_CUDA(cuGraphLaunch, executable, stream);
  }
  void destroy_graph(Executable executable) override { api_->cuGraphExecDestroy(executable); }
  void trim_graph_memory(int ordinal) override {
    CUdevice device = 0;
    if (api_->cuDeviceGet(&device, ordinal) == CUDA_SUCCESS) api_->cuDeviceGraphMemTrim(device);
  }

  std::string choose_network(bool loopback) override { return confine_nccl(loopback); }
  std::uint64_t offer_key(const std::string& key) override {
    apply_safe_settings();
    static const std::uint64_t digest = encrypt_sockets(*api_, key) ? core::hash_of(key) | 1U : 0;
    return digest;
  }
  Status make_id(UniqueId& id) override {
    ncclUniqueId made{};
    const Status status = TUTTI_NCCL(ncclGetUniqueId, &made);
    id = std::bit_cast<UniqueId>(made);
    return status;
  }
  Status init(Comm& comm, const UniqueId& id, int rank, int size,
              const CommSettings& settings) override {
    Configuration config = configuration(false, settings);
    return TUTTI_NCCL(ncclCommInitRankConfig, reinterpret_cast<ncclComm_t*>(&comm), size,
                      std::bit_cast<ncclUniqueId>(id), rank, raw(config));
  }
  Status split(Comm parent, int rank, const CommSettings& settings, Comm& child) override {
    Configuration config = configuration(true, settings);
    return TUTTI_NCCL(ncclCommSplit, raw(parent), 0, rank, reinterpret_cast<ncclComm_t*>(&child),
                      raw(config));
  }
  void note_connected() override { restore_environment(); }
  Status async_error(Comm comm) override {
    ncclResult_t state = ncclSuccess;
    const Status status = TUTTI_NCCL(ncclCommGetAsyncError, raw(comm), &state);
    return status.ok() ? from_nccl("ncclCommGetAsyncError", state) : status;
  }
  [[gnu::flatten]] Status launch(Comm comm, std::span<const NcclOp> ops,
                                 StreamHandle stream) override {
    // Before 2.29.7, NCCL leaks a little memory for each launch that it has no kernel for.
    if (std::ranges::all_of(ops, &NcclOp::is_copy)) return copy_all(ops, stream);
    if (ops.size() == 1) return issue(raw(comm), ops.front(), stream);
    Status status = TUTTI_NCCL(ncclGroupStart, );
    for (const NcclOp& nccl_op : ops) {
      if (!status.bad()) status = issue(raw(comm), nccl_op, stream);
    }
    const Status end = TUTTI_NCCL(ncclGroupEnd, );  // Always: the open group belongs to the thread.
    return status.bad() ? status : end;
  }
  Status register_memory(Comm comm, std::span<std::byte> memory,
                         Registration& registration) override {
    return TUTTI_NCCL(ncclCommRegister, raw(comm), memory.data(), memory.size(),
                      reinterpret_cast<void**>(&registration));
  }
  void deregister_memory(Comm comm, Registration registration) override {
    api_->ncclCommDeregister(raw(comm), registration);
  }
  [[nodiscard]] bool has_windows() const override {
    constexpr int first_with_abortable_kernels = 22907;
    int version = 0;
    api_->ncclGetVersion(&version);
    return version >= first_with_abortable_kernels;
  }
  Status register_window(Comm comm, std::span<std::byte> memory, Registration& window) override {
    return TUTTI_NCCL(ncclCommWindowRegister, raw(comm), memory.data(), memory.size(),
                      reinterpret_cast<ncclWindow_t*>(&window), NCCL_WIN_COLL_SYMMETRIC);
  }
  void deregister_window(Comm comm, Registration window) override {
    api_->ncclCommWindowDeregister(raw(comm), reinterpret_cast<ncclWindow_t>(window));
  }
  [[nodiscard]] Status status_of_foreign_call(int result) const override {
    return from_nccl("nccl, called through with_nccl", static_cast<ncclResult_t>(result));
  }
  Status finalize(Comm comm) override { return TUTTI_NCCL(ncclCommFinalize, raw(comm)); }
  Status destroy(Comm comm) override { return TUTTI_NCCL(ncclCommDestroy, raw(comm)); }
  Status abort(Comm comm) override { return TUTTI_NCCL(ncclCommAbort, raw(comm)); }

 private:
  Status run_kernel(CUfunction kernel, std::uint32_t threads, void* arguments,
                    StreamHandle stream) {
    constexpr unsigned block = 256;
    return TUTTI_CUDA(cuLaunchKernel, kernel, (threads + block - 1) / block, 1, 1, block, 1, 1, 0,
                      stream, &arguments, nullptr);
  }

  Status ask_about_capture(StreamHandle stream, cuuint64_t* id, CUgraph* graph) {
    CUstreamCaptureStatus found{};
    return from_cuda("cuStreamGetCaptureInfo",
                     api_->capture_info(stream, &found, id, graph, nullptr, nullptr));
  }

  Status copy_all(std::span<const NcclOp> ops, StreamHandle stream) {
    Status status;
    for (const NcclOp& nccl_op : ops) {
      if (!status.ok() || nccl_op.in == nccl_op.out) continue;
      status = copy_async(nccl_op.out, nccl_op.in, nccl_op.count * size_of(nccl_op.type), stream);
    }
    return status;
  }

  int exchange_capture(CUstreamCaptureMode mode) {
    api_->cuThreadExchangeStreamCaptureMode(&mode);
    return mode;
  }

  Status issue(ncclComm_t comm, const NcclOp& nccl_op, StreamHandle stream) {
    if (nccl_op.op != Op::premul_sum) [[likely]]
      return issue(comm, nccl_op, raw(nccl_op.op), stream);
    core::Scalar factor = core::to_scalar(nccl_op.type, nccl_op.scale);
    ncclRedOp_t op = ncclSum;
    const Status made = TUTTI_NCCL(ncclRedOpCreatePreMulSum, &op, factor.bytes.data(),
                                   raw(nccl_op.type), ncclScalarHostImmediate, comm);
    if (!made.ok()) return made;
    const Status status = issue(comm, nccl_op, op, stream);
    api_->ncclRedOpDestroy(op, comm);
    return status;
  }

  Status issue(ncclComm_t comm, const NcclOp& s, ncclRedOp_t op, StreamHandle stream) {
    using enum core::Kind;
    const ncclDataType_t type = raw(s.type);
    switch (s.kind) {
      case all_reduce:
        return TUTTI_NCCL(ncclAllReduce, s.in, s.out, s.count, type, op, comm, stream);
      case broadcast:
        return TUTTI_NCCL(ncclBroadcast, s.in, s.out, s.count, type, s.peer, comm, stream);
      case reduce:
        return TUTTI_NCCL(ncclReduce, s.in, s.out, s.count, type, op, s.peer, comm, stream);
      case all_gather: return TUTTI_NCCL(ncclAllGather, s.in, s.out, s.count, type, comm, stream);
      case reduce_scatter:
        if ((s.op == Op::avg || s.op == Op::premul_sum) &&
            api_->configured_reduce_scatter != nullptr) {
          // NCCL 2.32 may choose its PAT algorithm, which leaves the scaling out.
          const CallConfiguration on_a_ring{.algorithms = "RING"};
          return from_nccl("ncclReduceScatterConfig",
                           api_->configured_reduce_scatter(s.in, s.out, s.count, type, op, comm,
                                                           stream, &on_a_ring));
        }
        return TUTTI_NCCL(ncclReduceScatter, s.in, s.out, s.count, type, op, comm, stream);
      case send: return TUTTI_NCCL(ncclSend, s.in, s.count, type, s.peer, comm, stream);
      default: return TUTTI_NCCL(ncclRecv, s.out, s.count, type, s.peer, comm, stream);
    }
  }

  const Libraries* api_ = nullptr;
};

}  // namespace

std::shared_ptr<Driver> system_driver() { return std::make_shared<SystemDriver>(); }

}  // namespace tutti::nccl
