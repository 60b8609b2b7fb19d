#pragma once

// A namespace of its own keeps this copy apart from any {fmt} that the program links.
#define FMT_BEGIN_NAMESPACE \
  namespace fmt {           \
  inline namespace in_tutti {
#define FMT_END_NAMESPACE \
  }                       \
  }
#include <fmt/format.h>

#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "core/util/time.hpp"
#include "tutti/buffer.hpp"
#include "tutti/options.hpp"

namespace tutti::core {

/// "5 ms" or "1.5 s".
std::string to_formattable(Duration value);
std::string to_formattable(DataType value);
std::string to_formattable(Op value);
std::string to_formattable(Memory value);
template <class T>
const T& to_formattable(const T& value) {
  return value;  // NOLINT(bugprone-return-const-ref-from-parameter): it is used within the call
}

template <class... Values>
using FormatString = fmt::format_string<decltype(to_formattable(std::declval<const Values&>()))...>;

/// `fmt::vformat`, compiled once.
std::string format_arguments(fmt::string_view pattern, fmt::format_args arguments);

/// `fmt::format` for tutti's own types too. It is never inlined, which keeps error messages out of
/// the fast paths.
template <class... Values>
[[gnu::cold, gnu::noinline]] std::string format(FormatString<Values...> pattern,
                                                const Values&... values) {
  const auto apply = [&](const auto&... each) {
    return format_arguments(pattern.get(), fmt::make_format_args(each...));
  };
  return apply(to_formattable(values)...);
}

/// "float32", or "opaque[12]" for an opaque type of 12 bytes.
std::string type_name(DataType type, std::size_t element_size);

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
