#pragma once

#include <cstdint>
#include <source_location>

namespace tutti {

/// Where a program has made a call, for the flight recorder. It is each call's last parameter, and
/// is filled in by default. A wrapper, or a binding to another language, passes its caller's.
class CallSite {
 public:
  constexpr CallSite() noexcept = default;
  /// `file` must stay valid for as long as the engine exists.
  constexpr CallSite(const char* file, std::uint32_t line) noexcept : file_(file), line_(line) {}
  constexpr CallSite(std::source_location location) noexcept
      : CallSite(location.file_name(), location.line()) {}

  static constexpr CallSite current(const char* file = __builtin_FILE(),
                                    std::uint32_t line = __builtin_LINE()) noexcept {
    return {file, line};
  }

  [[nodiscard]] constexpr const char* file_name() const noexcept { return file_; }
  [[nodiscard]] constexpr std::uint32_t line() const noexcept { return line_; }

 private:
  const char* file_ = "";
  std::uint32_t line_ = 0;
};

}  // namespace tutti
