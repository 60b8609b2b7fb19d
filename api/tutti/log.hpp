#pragma once

#include <cstdint>
#include <string_view>

#include "tutti/detail/callback.hpp"

namespace tutti {

enum class LogLevel : std::uint8_t { warning, error };

/// Receives the warnings and errors that an engine cannot return to any caller. By default they go
/// to standard error. The sink may be called from any of the engine's threads, and must not block
/// or throw. It is either a function or a reference to a callable that must outlive the Engine.
class LogSink : public detail::Callback<LogLevel, std::string_view> {
 public:
  using Callback::Callback;
};

}  // namespace tutti
