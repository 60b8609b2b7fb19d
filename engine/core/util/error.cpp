#include "tutti/error.hpp"

#include <utility>

#include "core/util/error_data.hpp"

namespace tutti {
namespace {

class Category final : public std::error_category {
 public:
  [[nodiscard]] const char* name() const noexcept override { return "tutti"; }

  [[nodiscard]] std::string message(int code) const override {
    switch (static_cast<Errc>(code)) {
      case Errc::timed_out: return "timed_out";
      case Errc::cancelled: return "cancelled";
      case Errc::abandoned: return "abandoned";
      case Errc::aborted: return "aborted";
      case Errc::peer_died: return "peer_died";
      case Errc::peer_frozen: return "peer_frozen";
      case Errc::peer_left: return "peer_left";
      case Errc::mismatch: return "mismatch";
      case Errc::closed: return "closed";
      case Errc::invalid_argument: return "invalid_argument";
      case Errc::device_error: return "device_error";
      case Errc::network_error: return "network_error";
      case Errc::queue_full: return "queue_full";
      case Errc::evicted: return "evicted";
      case Errc::no_quorum: return "no_quorum";
      case Errc::io_error: return "io_error";
      case Errc::resource_exhausted: return "resource_exhausted";
    }
    return code == 0 ? "success" : core::format("unknown error {}", code);
  }
};

}  // namespace

const std::error_category& error_category() noexcept {
  // Never destroyed: errors are made and read while statics are being torn down.
  static const auto* const category = new Category;  // NOLINT(bugprone-unhandled-exception-at-new)
  return *category;
}

std::error_code make_error_code(Errc code) noexcept {
  return {static_cast<int>(code), error_category()};
}

Error::Error(Errc code, std::string message, std::vector<int> culprits, bool buffers_released)
    : data_(std::make_shared<Data>(
          Data{{code, std::move(message), std::move(culprits)}, buffers_released})) {}

std::error_code Error::code() const noexcept {
  return data_ ? make_error_code(data_->cause.code) : std::error_code();
}

std::span<const int> Error::culprits() const noexcept {
  return data_ ? std::span<const int>(data_->cause.culprits) : std::span<const int>();
}

bool Error::buffers_released() const noexcept { return !data_ || data_->buffers_released; }

bool Error::recoverable() const noexcept { return data_ && data_->recoverable; }

const char* Error::what() const noexcept { return data_ ? data_->cause.text.c_str() : "success"; }

}  // namespace tutti
