#pragma once

// Every struct here is trivially destructible, because GCC 12 destroys other temporaries twice
// inside a `co_await` expression. Text is copied at the call.

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "tutti/log.hpp"
#include "tutti/timeout.hpp"

struct CUstream_st;  // NOLINT(readability-identifier-naming): what cudaStream_t points to

namespace tutti {

/// `avg` of integers is their sum divided by the group's size, rounded toward zero.
/// `premul_sum` adds up each rank's values times that rank's `Options::scale`.
enum class Op : std::uint8_t { sum, prod, min, max, avg, premul_sum };

/// A `cudaStream_t`, or unset. A null stream is set: it is CUDA's default stream.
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
/// In a Recovery: a rank that is in only one of the two groups. No call takes it as a peer.
inline constexpr int no_rank = -2;
/// For `split`: take part, but join no new group.
inline constexpr int no_color = -1;
/// For `JoinOptions::device`: touch no GPU.
inline constexpr int no_gpu = -1;
/// For `JoinOptions::device`: the local rank modulo the number of GPUs.
inline constexpr int local_gpu = -2;

struct Options {
  Op op = Op::sum;
  /// Run on the group's stream, once what this stream holds now is done. Never blocks.
  /// With neither `after` nor `on`, a device operation runs after CUDA's default stream.
  Stream after{};
  /// Be on this stream when the call returns, as raw NCCL is. If the stream is capturing, the
  /// operation becomes part of the graph and its work has ended at once: see Capture.
  Stream on{};
  /// Counts from the call. Unset: the group's `op_timeout`.
  Timeout timeout{};
  /// Host messages only; not negative.
  int tag = 0;
  /// Shown in errors, up to 63 bytes of it.
  std::string_view label{};
  /// For `Op::premul_sum`. Ranks may differ. Integers take a whole number that their type holds.
  double scale = 1;
  /// Reduce 16-bit floats as `float` and round once. Host operations always do; on the GPU it
  /// doubles the traffic.
  bool wide = false;
};

/// The settings of a group's communicator and stream. What is unset is left to NCCL and CUDA.
struct NcclOptions {
  /// The fewest and the most thread blocks of a collective, up to 64. The same on all ranks.
  std::optional<int> min_ctas{};
  std::optional<int> max_ctas{};
  /// Of the stream that `after` works run on. As in CUDA, lower is more urgent, 0 is the default,
  /// and the GPU takes the nearest that it has.
  std::optional<int> stream_priority{};
};

/// How host memory travels between two ranks.
enum class HostTransport : std::uint8_t {
  automatic,  ///< Through shared memory if they are on one machine and can have some, else by TCP.
  shm,        ///< Through shared memory, or it is an error.
  tcp,
};

/// Puts every rank's `mine`, which are all of one size, into `all` in the order of the ranks, as
/// MPI_Allgather does. It is a function, or a reference to any other callable, and may throw.
class AllGather
    : public detail::Callback<std::span<const std::byte> /*mine*/, std::span<std::byte> /*all*/> {
 public:
  using Callback::Callback;
};

struct JoinOptions {
  /// These three beat what the launcher says.
  std::optional<int> rank{};
  std::optional<int> size{};
  /// Where the ranks meet: "host:port" or "[ipv6]:port", where rank 0 listens, or "file:///path".
  std::string_view address{};
  /// A CUDA device ordinal, `local_gpu` or `no_gpu`. An engine serves one GPU.
  int device = no_gpu;
  Timeout timeout = std::chrono::minutes(5);
  Timeout op_timeout = std::chrono::minutes(10);
  /// How long a cancelled work may take to finish before the group fails.
  Timeout cancel_grace = std::chrono::seconds(1);
  /// Beats TUTTI_TRANSPORT. With neither, `automatic`.
  std::optional<HostTransport> transport{};
  /// Reduce host memory in rank order, so that an element's bits depend on nothing but the ranks'
  /// values for it. If one rank sets it, it holds for all groups of the job. Not for the GPU.
  bool reproducible = false;
  /// A device `send` succeeds only once its `recv` is known to match, as every other device call
  /// does anyway. If one rank sets it, it holds for the whole job.
  bool strict = false;
  /// `tutti store` listens at the address, so rank 0 does not.
  bool external_store = false;
  /// The group's name in errors, in traces and in NCCL's log.
  std::string_view name = "world";
  NcclOptions nccl{};
  /// 16 to 1,024 bytes that all ranks know. Beats TUTTI_SECRET and TUTTI_SECRET_FILE.
  std::string_view secret{};
  /// A way to meet in place of `address`, which needs `rank` and `size`. `join` calls it twice on
  /// the caller's thread before it returns, and so blocks for as long as that does.
  AllGather all_gather{};
  /// False sends data between machines in the clear, for a network that you trust. It holds for two
  /// ranks that both say so. Beats TUTTI_ENCRYPT_DATA. With neither, true.
  std::optional<bool> encrypt_data{};
};

struct RecoverOptions {
  /// How long ranks have to call `recover`, from when the first one does. The rest are evicted.
  Timeout window = std::chrono::seconds(30);
  /// The fewest ranks that may go on, in place of a majority of those not known to have exited.
  /// With half of the group or less, both sides of a partition may.
  std::optional<int> min_ranks{};
  /// For all of it: the window, the agreement, and setting the new group up.
  Timeout timeout = std::chrono::minutes(5);
};

/// What is unset comes from the parent group. The two numbers of CTAs come from it together.
struct GroupOptions {
  std::string_view name{};
  Timeout op_timeout{};
  Timeout cancel_grace{};
  NcclOptions nccl{};
};

/// How device operations reach NCCL.
enum class Launch : std::uint8_t {
  automatic,    ///< On the caller's thread where that cannot block, else on the launch thread.
  queued,       ///< Every `after` operation on the launch thread.
  nonblocking,  ///< As `queued`, on non-blocking communicators: slower, but NCCL promises to abort.
};

struct EngineOptions {
  /// A rank that is silent for this long is frozen. A busy loop is not silence.
  Timeout liveness_timeout = std::chrono::seconds(30);
  LogSink log{};
  /// The most works that one group holds; further calls get `queue_full`.
  std::size_t max_pending = 65536;
  Launch launch = Launch::automatic;
  /// End the process if the executor or a vendor call is still stuck this long after a failure.
  Timeout exit_when_stuck{};
  /// The folder for the flight recorder's dumps, or "off" for none at a failure. Beats
  /// TUTTI_TRACE_DIR. With neither, a folder for the job under the one for temporary files.
  std::string_view trace_directory{};
};

}  // namespace tutti
