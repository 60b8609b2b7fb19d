#pragma once

#include <atomic>
#include <coroutine>
#include <memory>
#include <utility>

namespace tutti::detail {

/// Awaits a work from a coroutine type that is not Asio's. `Held` is the work, or a reference.
template <class Held>
class Awaiter {
 public:
  explicit Awaiter(Held work) noexcept : work_(std::forward<Held>(work)) {}
  Awaiter(Awaiter&&) noexcept = default;
  Awaiter& operator=(Awaiter&&) = delete;
  /// The coroutine may be destroyed while it is suspended, and must not be resumed after that.
  ~Awaiter() {
    if (frame_) frame_->store(nullptr);
  }

  [[nodiscard]] bool await_ready() const noexcept { return work_.done(); }

  void await_suspend(std::coroutine_handle<> coroutine) {
    frame_ = std::make_shared<std::atomic<void*>>(coroutine.address());
    work_.wait([frame = frame_](const auto&... /*outcome*/) {
      if (void* const address = frame->exchange(nullptr)) {
        std::coroutine_handle<>::from_address(address).resume();
      }
    });
  }

  auto await_resume() const { return work_.sync(); }

 private:
  Held work_;
  std::shared_ptr<std::atomic<void*>> frame_;
};

}  // namespace tutti::detail
