#pragma once

#include <cstdint>
#include <string_view>

#include "tutti/detail/callback.hpp"

namespace tutti {

enum class LogLevel : std::uint8_t { warning, error };

/// Where an engine reports what no caller is there to be told. By default, standard error.
/// The sink is called from any of the engine's threads, and must neither block nor throw.
/// It is a function, or a reference to any other callable, which must outlive the Engine.
class LogSink : public detail::Callback<LogLevel, std::string_view> {
 public:
  using Callback::Callback;
};

}  // namespace tutti
