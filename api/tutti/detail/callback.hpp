#pragma once

#include <memory>
#include <type_traits>

namespace tutti::detail {

/// Something to call, or nothing. Unlike a std::function it owns nothing, so an option can be one.
template <class... Arguments>
class Callback {
  using Function = void (*)(Arguments...);

 public:
  constexpr Callback() noexcept = default;

  /// A function, or a lambda that captures nothing.
  template <class F>
    requires std::is_convertible_v<F, Function>
  constexpr Callback(F function) noexcept : function_(function) {}

  /// Any other callable, by reference. It needs a name, since a temporary would not last.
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
  /// It must not be empty.
  void operator()(Arguments... arguments) const {
    method_ != nullptr ? method_(object_, arguments...) : function_(arguments...);
  }

 private:
  Function function_ = nullptr;
  const void* object_ = nullptr;
  void (*method_)(const void*, Arguments...) = nullptr;
};

}  // namespace tutti::detail
