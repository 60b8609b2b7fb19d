#pragma once

#include <cstdint>
#include <exception>
#include <memory>
#include <span>
#include <string>
#include <system_error>
#include <vector>

namespace tutti {
namespace detail {
struct ErrorAccess;
}

/// Why a work failed. The values are part of the wire format, so they never change.
enum class Errc : std::uint8_t {
  timed_out = 1,       ///< A deadline passed.
  cancelled,           ///< A wait was cancelled, or a work overran its `cancel_grace`.
  abandoned,           ///< A pending work was dropped without `detach()`.
  aborted,             ///< A rank called `abort`, or its shutdown interrupted the work.
  peer_died,           ///< A rank's process ended without shutting down.
  peer_frozen,         ///< A rank was silent for the liveness timeout.
  peer_left,           ///< The work needs a rank that has shut down.
  mismatch,            ///< Ranks made calls that do not match.
  closed,              ///< The group or engine is shut down, or the handle is empty.
  invalid_argument,    ///< The call was refused before any data was sent.
  device_error,        ///< CUDA or NCCL is missing or reported an error.
  network_error,       ///< An address could not be used, or a link between live ranks broke.
  queue_full,          ///< The group already has `EngineOptions::max_pending` works.
  evicted,             ///< The other ranks have removed this one from the job.
  no_quorum,           ///< Too few ranks called `recover` to form a group.
  io_error,            ///< A file could not be written.
  resource_exhausted,  ///< A rank has run out of memory, threads or descriptors.
};

const std::error_category& error_category() noexcept;
std::error_code make_error_code(Errc code) noexcept;

/// The outcome of a work. It converts to false on success. Copies are cheap.
class Error : public std::exception {
 public:
  Error() noexcept = default;
  Error(Errc code, std::string message, std::vector<int> culprits = {},
        bool buffers_released = true);

  explicit operator bool() const noexcept { return data_ != nullptr; }
  [[nodiscard]] std::error_code code() const noexcept;
  /// The world ranks at fault, where they are known.
  [[nodiscard]] std::span<const int> culprits() const noexcept;
  /// False if the GPU may still touch the work's buffers: see `Work::released()`.
  [[nodiscard]] bool buffers_released() const noexcept;
  /// True if `recover` is the right response: another rank or the network is at fault, and this
  /// rank is still a member of the job.
  [[nodiscard]] bool recoverable() const noexcept;
  /// One sentence with the operation, its number, the group, the rank at fault and the cause.
  [[nodiscard]] const char* what() const noexcept override;

 private:
  friend struct detail::ErrorAccess;
  struct Data;
  std::shared_ptr<const Data> data_;
};

}  // namespace tutti

template <>
struct std::is_error_code_enum<tutti::Errc> : std::true_type {};
