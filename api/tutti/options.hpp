#pragma once

// Every struct here is trivially destructible, because GCC 12 destroys non-trivial temporaries
// twice inside a `co_await` expression. Strings are copied during the call.

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "tutti/log.hpp"
#include "tutti/reduce_function.hpp"
#include "tutti/timeout.hpp"

struct CUstream_st;  // NOLINT(readability-identifier-naming): what cudaStream_t points to

namespace tutti {

/// `avg` of integers is their sum divided by the group's size, rounded toward zero.
/// `premul_sum` adds up each rank's values times that rank's `Options::scale`.
/// For `bool`, `sum` and `max` mean "any", and `prod` and `min` mean "all".
enum class Op : std::uint8_t { sum, prod, min, max, avg, premul_sum, bit_and, bit_or, bit_xor };

/// An optional `cudaStream_t`. A null stream counts as set, and means CUDA's default stream.
class Stream {
 public:
  constexpr Stream() noexcept = default;
  constexpr Stream(CUstream_st* handle) noexcept : handle_(handle), set_(true) {}

  constexpr explicit operator bool() const noexcept { return set_; }
  [[nodiscard]] constexpr CUstream_st* handle() const noexcept { return handle_; }

 private:
  CUstream_st* handle_ = nullptr;
  bool set_ = false;
};

/// For `recv` on host memory: take the first message with this tag, whoever sent it.
inline constexpr int any_peer = -1;
/// In a Recovery, marks a rank that is in only one of the two groups. It is never a valid peer.
inline constexpr int no_rank = -2;
/// For `split`: take part, but join no new group.
inline constexpr int no_color = -1;
/// For `JoinOptions::device`: do not use a GPU.
inline constexpr int no_gpu = -1;
/// For `JoinOptions::device`: the local rank modulo the number of GPUs.
inline constexpr int local_gpu = -2;

struct Options {
  Op op = Op::sum;
  /// Runs the operation on the group's own stream, after everything now enqueued on this stream.
  /// The call never blocks. With neither `after` nor `on`, a device operation runs after CUDA's
  /// default stream.
  Stream after{};
  /// Enqueues the operation on this stream before the call returns, as NCCL itself does. If the
  /// stream is capturing, the operation becomes part of the graph and its work completes at once:
  /// see Capture.
  Stream on{};
  /// Measured from the call. Defaults to the group's `op_timeout`.
  Timeout timeout{};
  /// Matches a host `send` with a host `recv`. In a collective, all ranks must pass the same one,
  /// or they get `mismatch`. It must not be negative.
  int tag = 0;
  /// Names the operation in errors. Only the first 63 bytes are kept.
  std::string_view label{};
  /// The factor for `Op::premul_sum`, which may differ between ranks. For an integer type, it must
  /// be a whole number that the type can hold.
  double scale = 1;
  /// Reduces 16-bit floats as `float` and rounds once, at the end. Host operations always do this.
  /// On the GPU it doubles the traffic.
  bool wide = false;
  /// Reduces host memory with this in place of `op`.
  ReduceFunction function{};
};

/// Settings for a group's NCCL communicator and stream. Unset fields use NCCL's and CUDA's
/// defaults.
struct NcclOptions {
  /// The minimum and maximum number of thread blocks (CTAs) for a collective, up to 64. All ranks
  /// must pass the same values.
  std::optional<int> min_ctas{};
  std::optional<int> max_ctas{};
  /// The priority of the group's own stream, which runs `after` operations. As in CUDA, a lower
  /// number is more urgent, 0 is the default, and the value is clamped to the GPU's range.
  std::optional<int> stream_priority{};
};

/// How host memory travels between two ranks.
enum class HostTransport : std::uint8_t {
  automatic,  ///< Shared memory if they are on one machine and it is available, else TCP.
  shm,        ///< Shared memory only; it is an error if that is not possible.
  tcp,
};

/// A callback that gathers every rank's `mine` into `all` in rank order, as MPI_Allgather does.
/// `mine` has the same size on all ranks. It is a function or a reference to a callable, and may
/// throw.
class AllGather
    : public detail::Callback<std::span<const std::byte> /*mine*/, std::span<std::byte> /*all*/> {
 public:
  using Callback::Callback;
};

struct JoinOptions {
  /// `rank`, `size` and `address` override the launcher's environment variables.
  std::optional<int> rank{};
  std::optional<int> size{};
  /// The rendezvous address: "host:port" or "[ipv6]:port", where rank 0 listens, or "file:///path".
  std::string_view address{};
  /// A CUDA device ordinal, `local_gpu` or `no_gpu`. An engine serves one GPU.
  int device = no_gpu;
  Timeout timeout = std::chrono::minutes(5);
  Timeout op_timeout = std::chrono::minutes(10);
  /// How long a cancelled work may take to finish before the group fails.
  Timeout cancel_grace = std::chrono::seconds(1);
  /// Overrides TUTTI_TRANSPORT. If neither is set, the transport is `automatic`.
  std::optional<HostTransport> transport{};
  /// Reduces host memory in rank order, so that each element of a result depends, bit for bit, only
  /// on the ranks' values for that element. If any rank sets this, it applies to all groups of the
  /// job. It does not affect GPU operations.
  bool reproducible = false;
  /// Makes a device `send` succeed only after its `recv` is known to match it. All other device
  /// operations are always checked that way. If any rank sets this, it applies to the whole job.
  bool strict = false;
  /// Set this if `tutti store` is listening at `address`, so that rank 0 does not listen there.
  bool external_store = false;
  /// The group's name in errors, in traces and in NCCL's log.
  std::string_view name = "world";
  NcclOptions nccl{};
  /// A secret of 16 to 1,024 bytes that all ranks share. Overrides TUTTI_SECRET and
  /// TUTTI_SECRET_FILE.
  std::string_view secret{};
  /// An alternative to `address` for the rendezvous; it requires `rank` and `size`. `join` calls it
  /// twice on the calling thread, and blocks until those calls return.
  AllGather all_gather{};
  /// If false, data travels between machines unencrypted; use that only on a trusted network. A
  /// link is unencrypted only if both of its ranks say so. Overrides TUTTI_ENCRYPT_DATA. If neither
  /// is set, data is encrypted.
  std::optional<bool> encrypt_data{};
};

struct RecoverOptions {
  /// How long ranks have to call `recover`, measured from the first rank's call. Ranks that miss
  /// the window are evicted.
  Timeout window = std::chrono::seconds(30);
  /// The minimum number of ranks needed to continue. The default is a majority of the ranks that
  /// are not known to have exited. If this is half of the group or less, both sides of a network
  /// partition may continue.
  std::optional<int> min_ranks{};
  /// Covers the whole recovery: the window, agreeing on the members, and setting up the new group.
  Timeout timeout = std::chrono::minutes(5);
};

/// Unset fields are inherited from the parent group. `min_ctas` and `max_ctas` are inherited only
/// if both are unset.
struct GroupOptions {
  std::string_view name{};
  Timeout op_timeout{};
  Timeout cancel_grace{};
  NcclOptions nccl{};
};

/// How device operations reach NCCL.
enum class Launch : std::uint8_t {
  automatic,  ///< On the caller's thread where that cannot block, else on the launch thread.
  queued,     ///< All `after` operations go through the launch thread.
  /// As `queued`, with non-blocking communicators: slower, but NCCL guarantees that they can be
  /// aborted.
  nonblocking,
};

struct EngineOptions {
  /// A rank that sends no heartbeat for this long is declared frozen. Heartbeats continue while the
  /// executor is busy.
  Timeout liveness_timeout = std::chrono::seconds(30);
  LogSink log{};
  /// The maximum number of pending works in one group. Further calls fail with `queue_full`.
  std::size_t max_pending = 65536;
  Launch launch = Launch::automatic;
  /// If set, ends the process when the executor or a CUDA or NCCL call is still stuck this long
  /// after a failure.
  Timeout exit_when_stuck{};
  /// The directory for the flight recorder's dumps, or "off" to write none on failure. Overrides
  /// TUTTI_TRACE_DIR. If neither is set, each job gets a folder under the temporary directory.
  std::string_view trace_directory{};
};

}  // namespace tutti
