#pragma once

#include <concepts>
#include <span>
#include <string>
#include <string_view>

#include "core/util/time.hpp"
#include "tutti/buffer.hpp"
#include "tutti/options.hpp"

namespace tutti::core {

void append(std::string& out, std::string_view value);
void append(std::string& out, const char* value);
void append(std::string& out, const void* address);
void append(std::string& out, Duration value);
void append(std::string& out, double value);
void append(std::string& out, DataType value);
void append(std::string& out, Op value);
void append(std::string& out, Memory value);
void append(std::string& out, std::integral auto value) { out += std::to_string(value); }

/// Joins the parts of a message.
template <class... Parts>
[[gnu::cold, gnu::noinline]] std::string text(const Parts&... parts) {
  std::string out;
  (append(out, parts), ...);
  return out;
}

/// "rank 3" or "ranks 1, 4-7"; a long list is cut short. `ranks` is sorted.
std::string name_ranks(std::span<const int> ranks);

/// Removes leading and trailing whitespace.
std::string_view trim(std::string_view value);
std::string lower_case(std::string_view value);

/// Escapes control characters, so that the text is safe to print on a terminal.
std::string printable(std::string_view text);

/// At most `limit` bytes from the start of `value`, cut between UTF-8 characters.
std::string_view clip(std::string_view value, std::size_t limit);

}  // namespace tutti::core
