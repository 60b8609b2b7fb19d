#include "core/util/text.hpp"

#include <algorithm>
#include <array>
#include <cctype>

namespace tutti::core {
namespace {

template <class Enum, std::size_t N>
std::string name_in(const std::array<const char*, N>& names, Enum value) {
  const auto index = static_cast<std::size_t>(value);
  return index < N ? names[index] : std::to_string(index);
}

}  // namespace

std::string format_arguments(fmt::string_view pattern, fmt::format_args arguments) {
  return fmt::vformat(pattern, arguments);
}

std::string to_formattable(Duration value) {
  const double seconds = std::chrono::duration<double>(value).count();
  return seconds > -1 && seconds < 1 ? core::format("{:.4g} ms", seconds * 1e3)
                                     : core::format("{:.4g} s", seconds);
}

std::string to_formattable(DataType value) {
  return name_in(std::array{"int8",          "uint8",           "int32",
                            "uint32",        "int64",           "uint64",
                            "float16",       "float32",         "float64",
                            "bfloat16",      "float8_e4m3",     "float8_e5m2",
                            "int16",         "uint16",          "boolean",
                            "complex64",     "complex128",      "indexed_int32",
                            "indexed_int64", "indexed_float32", "indexed_float64",
                            "opaque"},
                 value);
}

std::string type_name(DataType type, std::size_t element_size) {
  return type == DataType::opaque ? core::format("opaque[{}]", element_size) : to_formattable(type);
}

std::string to_formattable(Op value) {
  return name_in(
      std::array{"sum", "prod", "min", "max", "avg", "premul_sum", "bit_and", "bit_or", "bit_xor"},
      value);
}

std::string to_formattable(Memory value) { return name_in(std::array{"host", "device"}, value); }

std::string name_ranks(std::span<const int> ranks) {
  constexpr std::size_t longest = 120;
  std::string out = ranks.size() == 1 ? "rank " : "ranks ";
  for (std::size_t first = 0, last = 0; first < ranks.size(); first = ++last) {
    if (out.size() > longest) return core::format("{} and {} more", out, ranks.size() - first);
    while (last + 1 < ranks.size() && ranks[last + 1] == ranks[last] + 1) ++last;
    out += core::format("{}{}", first == 0 ? "" : ", ", ranks[first]);
    if (last > first) out += core::format("-{}", ranks[last]);
  }
  return out;
}

std::string_view trim(std::string_view value) {
  constexpr std::string_view blanks = " \t\r\n";
  value.remove_prefix(std::min(value.find_first_not_of(blanks), value.size()));
  return value.substr(0, value.find_last_not_of(blanks) + 1);
}

std::string lower_case(std::string_view value) {
  std::string out;
  for (const char letter : value)
    out += static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return out;
}

std::string printable(std::string_view text) {
  std::string out;
  for (std::size_t i = 0; i < text.size(); ++i) {
    auto byte = static_cast<unsigned char>(text[i]);
    // U+0080 to U+009F are controls too.
    const bool wide = byte == 0xc2 && i + 1 < text.size() &&
                      (static_cast<unsigned char>(text[i + 1]) & 0xe0U) == 0x80;
    if (wide) byte = static_cast<unsigned char>(text[++i]);
    if (wide || byte < 0x20 || byte == 0x7f) {
      out += core::format("\\x{:02x}", byte);
    } else {
      out += text[i];
    }
  }
  return out;
}

std::string_view clip(std::string_view value, std::size_t limit) {
  if (value.size() <= limit) return value;
  while (limit > 0 && (static_cast<unsigned char>(value[limit]) & 0xc0U) == 0x80U) --limit;
  return value.substr(0, limit);
}

}  // namespace tutti::core
