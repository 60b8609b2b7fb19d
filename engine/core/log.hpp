#pragma once

#include <cstdio>
#include <string_view>

#include "tutti/log.hpp"

namespace tutti::core {

/// To the sink, or if that is empty, to standard error.
inline void log(const LogSink& sink, LogLevel level, std::string_view text) {
  if (sink) {
    sink(level, text);
  } else {
    std::fprintf(stderr, "tutti: %s%.*s\n", level == LogLevel::warning ? "warning: " : "",
                 static_cast<int>(text.size()), text.data());
  }
}

}  // namespace tutti::core
