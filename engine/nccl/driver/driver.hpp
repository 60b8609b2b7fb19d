#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "core/ops/call.hpp"
#include "nccl/driver/encoding.hpp"

struct CUgraphExec_st;  // NOLINT(readability-identifier-naming): what cudaGraphExec_t points to

namespace tutti::nccl {

// Opaque vendor handles.
using Context = struct ContextTag*;
using Event = struct EventTag*;
using Comm = struct CommTag*;
using Kernels = struct KernelsTag*;
using Registration = struct RegistrationTag*;
using Executable = CUgraphExec_st*;
using StreamHandle = CUstream_st*;
using UniqueId = std::array<std::uint8_t, 128>;

struct Status {
  enum class Outcome : std::uint8_t {
    ok,
    pending,  ///< Not ready, or in progress.
    remote,   ///< NCCL lost a peer or a socket.
    failed,
  };

  Outcome outcome = Outcome::ok;
  const char* call = "";  ///< The vendor function's name.
  int code = 0;

  [[nodiscard]] bool ok() const noexcept { return outcome == Outcome::ok; }
  [[nodiscard]] bool pending() const noexcept { return outcome == Outcome::pending; }
  [[nodiscard]] bool bad() const noexcept { return outcome > Outcome::pending; }
};

struct Allocation {
  enum class Place : std::uint8_t { host, device, managed };
  Place place = Place::host;
  int ordinal = 0;
  std::uintptr_t end = 0;
};

/// One NCCL call: all_reduce, broadcast, reduce, all_gather, reduce_scatter, send or recv. Until it
/// is enqueued it may also be a scan.
struct NcclOp {
  core::Kind kind{};
  DataType type{};
  Op op{};
  int peer = 0;  ///< Or the root.
  const std::byte* in = nullptr;
  std::byte* out = nullptr;
  std::size_t count = 0;
  double scale = 1;
  Encoding encoding = Encoding::none;  ///< Always none in the driver: see enqueue.hpp.
  bool is_copy = false;                ///< A collective of one rank, which changes no value.
  /// `in` or `out` is memory that is registered with the communicator.
  bool is_registered = false;
  bool is_symmetric = false;  ///< Both lie in windows, and NCCL has a symmetric kernel for it.
};

/// A kernel launch that converts values to or from their encoding. Encoded values are contiguous.
struct Conversion {
  Encoding encoding{};
  bool encodes = false;
  DataType type{};
  Op op{};
  const std::byte* from = nullptr;
  std::byte* to = nullptr;
  std::uint32_t count = 0;
  // Only for encoding: it takes `columns` values from rows that start `pitch` values apart.
  std::uint32_t columns = 0;
  std::uint64_t pitch = 0;
  float scale = 1;            ///< For widening.
  std::uint32_t divisor = 1;  ///< For decoding extended sums.
};

/// A kernel launch that reduces the rows at `from`, in order, for `Encoding::gathered`. With no
/// rows it writes the op's identity, for any type.
struct Fold {
  DataType type{};
  Op op{};
  const std::byte* from = nullptr;
  std::byte* to = nullptr;
  std::uint32_t count = 0;  ///< Elements in a row.
  std::uint32_t rows = 0;
};

struct CaptureState {
  enum class Phase : std::uint8_t {
    none,
    active,
    unusable,  ///< Its capture has failed, or it is the default stream and would spoil another's.
  };
  Phase phase = Phase::none;
  std::uint64_t id = 0;  ///< Of an active capture: not 0, and unique in the process.
};

struct CommSettings {
  const char* name = "";             ///< NCCL keeps the pointer.
  std::optional<core::Ctas> ctas{};  ///< Both or neither, since NCCL mistakes a lone minimum.
  bool shares = false;               ///< Its children share its abort flag.
  bool orders_launches = false;      ///< Its kernels start in call order with other communicators'.
};

/// Every CUDA and NCCL call that tutti makes, so that tests can fake them. Any of them may block,
/// so none runs under the runtime's lock. All from `create_stream` on need a ContextGuard.
class Driver {
 public:
  virtual ~Driver() = default;

  /// Loads the libraries. Returns why they cannot be used, or nothing. Creates no context.
  virtual std::string load() = 0;
  virtual int device_count() = 0;
  /// 90 for sm90.
  virtual int compute_capability(int ordinal) = 0;
  /// One of NCCL's variables, from the environment or its files.
  virtual std::optional<std::string> setting(const std::string& name) = 0;
  [[nodiscard]] virtual std::string describe(const Status& status) const = 0;

  virtual Status retain_context(int ordinal, Context& context) = 0;
  virtual void release_context(int ordinal) = 0;
  virtual Context current_context() = 0;
  virtual void set_context(Context context) = 0;
  /// Lets this thread's calls leave other threads' graph captures intact. Returns the old mode.
  virtual int relax_capture() = 0;
  virtual void restore_capture(int mode) = 0;

  virtual Status create_stream(StreamHandle& stream, int priority) = 0;
  virtual void destroy_stream(StreamHandle stream) = 0;
  virtual Status query_capture(StreamHandle stream, CaptureState& state) = 0;
  virtual Status create_event(Event& event) = 0;
  virtual void destroy_event(Event event) = 0;
  virtual Status record_event(Event event, StreamHandle stream) = 0;
  virtual Status wait_event(StreamHandle stream, Event event) = 0;
  virtual Status query_event(Event event) = 0;

  virtual Status inspect(const void* pointer, Allocation& allocation) = 0;
  virtual Status allocate(std::size_t bytes, std::byte*& pointer) = 0;
  virtual void free(std::byte* pointer) = 0;
  virtual Status allocate_async(std::size_t bytes, StreamHandle stream, std::byte*& pointer) = 0;
  virtual void free_async(std::byte* pointer, StreamHandle stream) = 0;
  virtual Status copy_async(std::byte* to, const std::byte* from, std::size_t bytes,
                            StreamHandle stream) = 0;
  /// These two are done with the host memory when they return.
  virtual Status upload(std::byte* to, std::span<const std::byte> from, StreamHandle stream) = 0;
  virtual Status download(std::span<std::byte> to, const std::byte* from, StreamHandle stream) = 0;
  /// Memory of the kind that NCCL can share with peers and network cards.
  virtual Status allocate_shareable(std::size_t bytes, std::byte*& pointer) = 0;
  virtual void free_shareable(std::byte* pointer) = 0;
  /// Waits for the GPU, and gives such memory new pages with the same contents.
  virtual Status move_to_new_pages(std::span<std::byte> memory) = 0;

  virtual Status load_kernels(Kernels& kernels) = 0;
  virtual void unload_kernels(Kernels kernels) = 0;
  virtual Status convert(Kernels kernels, const Conversion& conversion, StreamHandle stream) = 0;
  virtual Status fold(Kernels kernels, const Fold& fold, StreamHandle stream) = 0;

  /// Has another thread call `on_death` once the graph that `stream` is capturing, and all copies
  /// and executables of it, have finished and been destroyed. `on_death` must make no vendor call.
  /// It is called even if this fails.
  virtual Status watch_graph(StreamHandle stream, std::function<void()> on_death) = 0;
  virtual Status begin_capture(StreamHandle stream) = 0;
  /// Ends the capture, even on failure, and instantiates the graph.
  virtual Status end_capture(StreamHandle stream, Executable& executable) = 0;
  virtual Status launch_graph(Executable executable, StreamHandle stream) = 0;
  /// The graph may still be running.
  virtual void destroy_graph(Executable executable) = 0;
  /// Frees what `allocate_async` took within graphs, which CUDA keeps after they are destroyed.
  virtual void trim_graph_memory(int ordinal) = 0;

  /// Call before `make_id` and `init`, with whether all the communicator's ranks are on loopback.
  /// Returns why NCCL cannot serve them, or nothing.
  virtual std::string choose_network(bool loopback) = 0;
  /// Also call before both, with the key that encrypts NCCL's sockets, or none. The process's first
  /// call decides, and NCCL may not support it. Returns a digest of the key in use, or 0.
  virtual std::uint64_t offer_key(const std::string& key) = 0;
  virtual Status make_id(UniqueId& id) = 0;
  /// Starts a non-blocking communicator.
  virtual Status init(Comm& comm, const UniqueId& id, int rank, int size,
                      const CommSettings& settings) = 0;
  /// Starts a blocking copy of a non-blocking `parent`. Another thread writes `child`, later.
  virtual Status split(Comm parent, int rank, const CommSettings& settings, Comm& child) = 0;
  /// A communicator is ready, so NCCL has chosen its network for good.
  virtual void note_connected() = 0;
  virtual Status async_error(Comm comm) = 0;
  /// Issues `ops` as one NCCL group.
  virtual Status launch(Comm comm, std::span<const NcclOp> ops, StreamHandle stream) = 0;
  virtual Status register_memory(Comm comm, std::span<std::byte> memory,
                                 Registration& registration) = 0;
  virtual void deregister_memory(Comm comm, Registration registration) = 0;
  /// Whether NCCL has symmetric windows whose kernels end at an abort.
  [[nodiscard]] virtual bool has_windows() const = 0;
  /// A collective. It leaves `window` null if the GPUs cannot have one.
  virtual Status register_window(Comm comm, std::span<std::byte> memory, Registration& window) = 0;
  virtual void deregister_window(Comm comm, Registration window) = 0;
  /// Interprets the `ncclResult_t` of a call that the program has made.
  [[nodiscard]] virtual Status status_of_foreign_call(int result) const = 0;
  virtual Status finalize(Comm comm) = 0;
  virtual Status destroy(Comm comm) = 0;
  virtual Status abort(Comm comm) = 0;
};

/// The machine's own CUDA and NCCL. Null in a build without them.
std::shared_ptr<Driver> system_driver();

/// Makes a context current on this thread, and afterwards restores the previous one, or none.
class ContextGuard {
 public:
  ContextGuard(Driver& driver, Context context)
      : driver_(driver), before_(driver.current_context()), switched_(before_ != context) {
    if (switched_) driver_.set_context(context);
    capture_mode_ = driver_.relax_capture();
  }
  ContextGuard(const ContextGuard&) = delete;
  ContextGuard& operator=(const ContextGuard&) = delete;
  ~ContextGuard() {
    driver_.restore_capture(capture_mode_);
    if (switched_) driver_.set_context(before_);
  }

 private:
  Driver& driver_;
  Context before_;
  bool switched_;
  int capture_mode_ = 0;
};

}  // namespace tutti::nccl
