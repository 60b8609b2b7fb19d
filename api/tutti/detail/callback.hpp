#pragma once

#include <memory>
#include <type_traits>

namespace tutti::detail {

/// An optional callback. Unlike std::function it owns nothing, so option structs that hold one stay
/// trivially destructible.
template <class... Arguments>
class Callback {
  using Function = void (*)(Arguments...);

 public:
  constexpr Callback() noexcept = default;

  /// Accepts a function, or a lambda that captures nothing.
  template <class F>
    requires std::is_convertible_v<F, Function>
  constexpr Callback(F function) noexcept : function_(function) {}

  /// Refers to any other callable. Temporaries are rejected, since the reference would dangle.
  template <class F>
    requires(std::is_invocable_v<F&, Arguments...> && !std::is_convertible_v<F, Function> &&
             !std::is_base_of_v<Callback, F>)
  constexpr Callback(F& callable) noexcept
      : object_(std::addressof(callable)), method_([](const void* object, Arguments... arguments) {
          (*static_cast<F*>(const_cast<void*>(object)))(arguments...);
        }) {}

  constexpr explicit operator bool() const noexcept {
    return function_ != nullptr || method_ != nullptr;
  }
  /// The callback must not be empty.
  void operator()(Arguments... arguments) const {
    method_ != nullptr ? method_(object_, arguments...) : function_(arguments...);
  }

 private:
  Function function_ = nullptr;
  const void* object_ = nullptr;
  void (*method_)(const void*, Arguments...) = nullptr;
};

}  // namespace tutti::detail
