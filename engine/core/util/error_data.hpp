#pragma once

// The private parts of an Error.

#include <atomic>
#include <memory>

#include "core/util/error_info.hpp"

namespace tutti::core {

/// Records whether the program has seen a failure. All errors from one group failure share one.
struct Receipt {
  std::atomic<bool> seen = false;
  bool tracked = false;  ///< Whether UnseenFailures has it. Guarded by the runtime's lock.
};

}  // namespace tutti::core

namespace tutti {

struct Error::Data {
  core::ErrorInfo cause;
  bool buffers_released = true;
  bool recoverable = false;
  std::shared_ptr<core::Receipt> receipt = std::make_shared<core::Receipt>();
};

struct detail::ErrorAccess {
  using Data = Error::Data;

  static Error make(Data data) {
    Error error;
    error.data_ = std::make_shared<Data>(std::move(data));
    return error;
  }
  static const core::ErrorInfo& cause(const Error& error) noexcept { return error.data_->cause; }
  static const std::shared_ptr<core::Receipt>& receipt(const Error& error) noexcept {
    return error.data_->receipt;
  }
};

namespace core {

/// `error` must not be a success.
inline Receipt& receipt_of(const Error& error) noexcept {
  return *detail::ErrorAccess::receipt(error);
}

inline void mark_seen(const Error& error) noexcept {
  if (error) receipt_of(error).seen = true;
}

}  // namespace core
}  // namespace tutti
