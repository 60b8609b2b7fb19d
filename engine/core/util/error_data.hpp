#pragma once

// What the engine knows of an Error, beyond what it shows.

#include <atomic>
#include <memory>

#include "core/util/error_info.hpp"

namespace tutti::core {

/// Whether the program has been given a failure. The errors of one group's failure share one.
struct Receipt {
  std::atomic<bool> seen = false;
  bool tracked = false;  ///< By UnseenFailures, under the runtime's lock.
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
