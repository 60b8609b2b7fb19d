#pragma once

#include <cstdio>
#include <string_view>

#include "core/util/text.hpp"
#include "tutti/log.hpp"

namespace tutti::core {

/// Writes to `sink`, or to standard error if `sink` is empty.
inline void log(const LogSink& sink, LogLevel level, std::string_view text) {
  if (sink) {
    sink(level, text);
  } else {
    // A message may quote a label or an exception, so escape all control characters but newlines.
    std::string lines;
    for (std::size_t end = 0; end != std::string_view::npos; text.remove_prefix(end + 1)) {
      end = text.find('\n');
      lines += printable(text.substr(0, end)) + '\n';
    }
    std::fprintf(stderr, "tutti: %s%s", level == LogLevel::warning ? "warning: " : "",
                 lines.c_str());
  }
}

}  // namespace tutti::core
