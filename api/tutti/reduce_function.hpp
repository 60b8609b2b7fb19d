#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <span>
#include <type_traits>

#include "tutti/data_type.hpp"

namespace tutti {
namespace detail {

template <class T, class Left, class Right>
  requires std::is_invocable_v<T (*)(Left, Right), const T&, const T&>
T result_of_binary(T (*function)(Left, Right));

}  // namespace detail

/// A reduction of the user's own: a function, or a lambda that captures nothing, from two elements
/// to one. It is applied in rank order, as in f(f(x0, x1), x2), so it need not be associative or
/// commutative. It runs inside the engine: it must not call tutti, and throwing ends the process.
class ReduceFunction {
 public:
  constexpr ReduceFunction() noexcept = default;

  template <class F, Element T = decltype(detail::result_of_binary(+std::declval<F>()))>
  ReduceFunction(F function) noexcept
      : loop_(&loop<F, T>),
        function_(reinterpret_cast<Erased>(+function)),
        element_size_(sizeof(T)),
        type_(data_type_of<T>) {}

  constexpr explicit operator bool() const noexcept { return function_ != nullptr; }
  [[nodiscard]] DataType type() const noexcept { return type_; }
  [[nodiscard]] std::size_t element_size() const noexcept { return element_size_; }

  /// Reduces `bytes` of each source, which need no alignment. `out` may be one of them.
  void operator()(std::span<const std::byte* const> sources, std::byte* out,
                  std::size_t bytes) const noexcept {
    loop_(function_, sources, out, bytes);
  }

 private:
  using Erased = void (*)();

  template <class F, class T>
  static void loop([[maybe_unused]] Erased erased, std::span<const std::byte* const> sources,
                   std::byte* out, std::size_t bytes) {
    using Bytes = std::array<std::byte, sizeof(T)>;
    F function{};  // A lambda is called directly, so that it is inlined.
    if constexpr (std::is_pointer_v<F>) function = reinterpret_cast<F>(erased);
    for (std::size_t at = 0; at < bytes; at += sizeof(T)) {
      Bytes total{};
      Bytes next{};
      std::memcpy(total.data(), sources.front() + at, sizeof(T));
      for (const std::byte* source : sources.subspan(1)) {
        std::memcpy(next.data(), source + at, sizeof(T));
        const T result = function(std::bit_cast<T>(total), std::bit_cast<T>(next));
        std::memcpy(total.data(), std::addressof(result), sizeof(T));
      }
      std::memcpy(out + at, total.data(), sizeof(T));
    }
  }

  void (*loop_)(Erased, std::span<const std::byte* const>, std::byte*, std::size_t) = nullptr;
  Erased function_ = nullptr;
  std::uint32_t element_size_ = 0;
  DataType type_{};
};

}  // namespace tutti
