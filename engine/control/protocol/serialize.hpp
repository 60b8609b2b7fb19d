#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstring>
#include <optional>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

#include "core/util/error_info.hpp"

namespace tutti::control {

static_assert(std::endian::native == std::endian::little, "the wire formats are little-endian");

using Bytes = std::vector<std::byte>;
using Frame = std::span<const std::byte>;

template <class T>
concept Scalar = std::is_integral_v<T> || std::is_enum_v<T>;

/// Crosses the wire as it lies in memory, so a vector of them is copied whole.
template <class T>
concept Plain = std::has_unique_object_representations_v<T> &&
                (std::is_same_v<T, std::byte> || std::is_same_v<T, char> || T::plain);

// A message lists its fields once, in `void fields(auto& wire, Message& message)`, and both classes
// below walk that list. A string or a vector is a 32-bit count and then its elements. A message may
// also have `bool is_valid(const Message&)`. Decoding fails if that returns false for the message,
// or for any nested in it.

class Writer {
 public:
  template <class... Fields>
  void operator()(Fields&... values) {
    (put(values), ...);
  }
  Bytes bytes;

 private:
  template <class T>
  void put(T& value) {
    if constexpr (Scalar<T>) {
      const std::size_t start = bytes.size();
      bytes.resize(start + sizeof value);
      std::memcpy(&bytes[start], &value, sizeof value);
    } else if constexpr (std::ranges::range<T>) {
      if constexpr (requires { value.resize(0); }) {
        auto count = static_cast<std::uint32_t>(value.size());
        put(count);
      }
      if constexpr (Plain<std::ranges::range_value_t<T>>) {
        const Frame whole = std::as_bytes(std::span(value));
        bytes.insert(bytes.end(), whole.begin(), whole.end());
      } else {
        for (auto& element : value) put(element);
      }
    } else {
      fields(*this, value);
    }
  }
};

/// Safe on untrusted bytes: it never reads past the end, or allocates for missing elements.
class Reader {
 public:
  explicit Reader(Frame frame) : rest_(frame) {}

  template <class... Fields>
  void operator()(Fields&... values) {
    (get(values), ...);
  }
  [[nodiscard]] bool good() const noexcept { return good_; }

 private:
  template <class T>
  void get(T& value) {
    if constexpr (std::is_same_v<T, bool>) {
      std::uint8_t byte = 0;
      get(byte);
      value = byte != 0;
    } else if constexpr (Scalar<T>) {
      good_ = good_ && rest_.size() >= sizeof value;
      if (!good_) return;
      std::memcpy(&value, rest_.data(), sizeof value);
      rest_ = rest_.subspan(sizeof value);
    } else if constexpr (requires { value.resize(0); }) {
      std::uint32_t count = 0;
      get(count);
      value.clear();
      if constexpr (Plain<typename T::value_type>) {
        good_ = good_ && rest_.size() / sizeof(typename T::value_type) >= count;
        if (!good_) return;
        value.resize(count);
        const std::span whole = std::as_writable_bytes(std::span(value));
        std::copy_n(rest_.begin(), whole.size(), whole.begin());
        rest_ = rest_.subspan(whole.size());
      } else {
        while (good_ && value.size() < count) {
          value.push_back({});
          get(value.back());
        }
      }
    } else if constexpr (std::ranges::range<T>) {
      for (auto& element : value) get(element);
    } else {
      fields(*this, value);
      if constexpr (requires { is_valid(value); }) good_ = good_ && is_valid(value);
    }
  }

  Frame rest_;
  bool good_ = true;
};

template <class Message>
Bytes encode(Message message) {
  Writer writer;
  writer(message);
  return std::move(writer.bytes);
}

template <class Message>
std::optional<Message> decode(Frame frame) {
  Reader reader(frame);
  Message message{};
  reader(message);
  return reader.good() ? std::optional(std::move(message)) : std::nullopt;
}

void fields(auto& wire, core::ErrorInfo& cause) { wire(cause.code, cause.text, cause.culprits); }

}  // namespace tutti::control
