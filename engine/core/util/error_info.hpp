#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "core/util/text.hpp"
#include "tutti/error.hpp"

namespace tutti::core {

/// Why something failed, in words that are true on every rank. An Error adds which work it ended.
struct ErrorInfo {
  Errc code = Errc::aborted;
  std::string text{};
  std::vector<int> culprits{};  ///< World ranks.
};

inline ErrorInfo cause_of(const Error& error) {
  return {static_cast<Errc>(error.code().value()),
          error.what(),
          {error.culprits().begin(), error.culprits().end()}};
}

/// The result of a check: nothing, or what is wrong. Unlike an optional, it is a single pointer,
/// which the fast path passes around some twenty times a call.
class MaybeError {
 public:
  MaybeError() noexcept = default;
  [[gnu::cold, gnu::noinline]] MaybeError(ErrorInfo cause)
      : cause_(new ErrorInfo(std::move(cause))) {}
  MaybeError(const MaybeError& other) : MaybeError(other ? MaybeError(*other) : MaybeError()) {}
  MaybeError(MaybeError&&) noexcept = default;
  MaybeError& operator=(MaybeError other) noexcept {
    cause_.swap(other.cause_);
    return *this;
  }
  ~MaybeError() = default;

  explicit operator bool() const noexcept { return cause_ != nullptr; }
  ErrorInfo& operator*() const noexcept { return *cause_; }
  ErrorInfo* operator->() const noexcept { return cause_.get(); }
  [[nodiscard]] ErrorInfo value_or(const ErrorInfo& fallback) const {
    return cause_ ? *cause_ : fallback;
  }

 private:
  struct Delete {
    [[gnu::cold, gnu::noinline]] void operator()(const ErrorInfo* cause) const noexcept {
      delete cause;
    }
  };
  std::unique_ptr<ErrorInfo, Delete> cause_;
};

template <class... Values>
[[gnu::cold, gnu::noinline]] ErrorInfo invalid(FormatString<Values...> pattern,
                                               const Values&... values) {
  return {Errc::invalid_argument, core::format<Values...>(pattern, values...)};
}

/// Returns an error if the option `name` is a negative length of time.
inline MaybeError check_timeout(std::string_view name, Timeout value) {
  const Duration length = value.value_or({});
  if (length >= Duration::zero()) return {};
  return invalid("{} is {}; give a length of time that is not negative", name, length);
}

}  // namespace tutti::core
