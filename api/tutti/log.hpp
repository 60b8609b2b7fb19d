#pragma once

#include <cstdint>
#include <memory>
#include <string_view>
#include <type_traits>

namespace tutti {

enum class LogLevel : std::uint8_t { warning, error };

/// Where an engine reports what no caller is there to be told. By default, standard error.
/// The sink is called from any of the engine's threads, and must neither block nor throw.
class LogSink {
 public:
  using Function = void (*)(LogLevel, std::string_view);

  constexpr LogSink() noexcept = default;

  /// A function, or a lambda that captures nothing.
  template <class F>
    requires std::is_convertible_v<F, Function>
  constexpr LogSink(F function) noexcept : function_(function) {}

  /// Any other callable, by reference: it must outlive the Engine.
  template <class F>
    requires(std::is_invocable_v<F&, LogLevel, std::string_view> &&
             !std::is_convertible_v<F, Function> && !std::is_const_v<F> &&
             !std::is_same_v<F, LogSink>)
  constexpr LogSink(F& callable) noexcept
      : object_(std::addressof(callable)),
        method_([](void* object, LogLevel level, std::string_view text) {
          (*static_cast<F*>(object))(level, text);
        }) {}

  void operator()(LogLevel level, std::string_view text) const;

 private:
  Function function_ = nullptr;
  void* object_ = nullptr;
  void (*method_)(void*, LogLevel, std::string_view) = nullptr;
};

}  // namespace tutti
