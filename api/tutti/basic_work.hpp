#pragma once

#include <type_traits>
#include <utility>

#include "tutti/asio.hpp"
#include "tutti/detail/awaiter.hpp"
#include "tutti/detail/handler_waiter.hpp"
#include "tutti/detail/work_ref.hpp"

namespace tutti {

class Work;

namespace detail {
template <class Value>
struct Completion {
  using Signature = void(Error, Value);
};
template <>
struct Completion<void> {
  using Signature = void(Error);
};
}  // namespace detail

/// Something that is already under way and ends once, with an Error or a `Value`.
///
/// A temporary is an Asio operation: await it, or call it with a completion token. Handlers run on
/// their own executor, by default the engine's, and never inside the call that starts the wait.
/// A wait lives in its work; only a second at the same time, or a very large handler, allocates.
template <class Value>
class [[nodiscard]] BasicWork {
  using Signature = detail::Completion<Value>::Signature;

 public:
  /// An empty handle. Waiting for it gives `closed`.
  BasicWork() noexcept = default;
  BasicWork(BasicWork&&) noexcept = default;
  BasicWork& operator=(BasicWork&& other) noexcept {
    BasicWork taken(std::move(other));
    std::swap(state_, taken.state_);
    return *this;
  }

  /// Dropping a pending operation stops all access to its host buffers and fails its group with
  /// `abandoned`. It never waits for a peer or the GPU.
  ~BasicWork() {
    if (state_) detail::drop_work(*state_, false);
  }

  /// Waits for a temporary. A terminal cancellation acts as `cancel()`.
  template <net::completion_token_for<Signature> Token>
  auto operator()(Token&& token) && {
    return net::async_initiate<Token, Signature>(OwningWait(std::move(*this)), token);
  }

  /// Waits for a named work, any number of times. A cancellation ends this wait alone.
  template <net::completion_token_for<Signature> Token = net::deferred_t>
  auto wait(Token&& token = {}) const& {
    return net::async_initiate<Token, Signature>(Wait(state()), token);
  }
  template <net::completion_token_for<Signature> Token = net::deferred_t>
  auto wait(Token&& token = {}) && {
    return std::move(*this)(std::forward<Token>(token));
  }

  /// For coroutine types that are not Asio's. The coroutine goes on at once if the work has ended,
  /// and otherwise on the engine's executor. Destroying it meanwhile drops a temporary.
  detail::Awaiter<BasicWork> operator co_await() && noexcept {
    return detail::Awaiter<BasicWork>(std::move(*this));
  }
  detail::Awaiter<const BasicWork&> operator co_await() const& noexcept {
    return detail::Awaiter<const BasicWork&>(*this);
  }

  /// Blocks a plain thread until the work ends, and throws its Error. On a thread that runs the
  /// engine's executor it throws `invalid_argument` in place of blocking.
  Value sync() const {  // NOLINT(modernize-use-nodiscard): the outcome is the exception
    const detail::WorkRef work = state();
    detail::sync_work(*work);
    if constexpr (!std::is_void_v<Value>) return detail::make_value<Value>(detail::value_of(*work));
  }

  [[nodiscard]] bool done() const noexcept { return !state_ || detail::is_done(*state_); }

  /// Gives the work `cancel_grace` to finish; past that its group fails. An unmatched host `recv`
  /// is withdrawn at once. Safe from any thread.
  void cancel() const noexcept {
    if (state_) detail::cancel_work(*state_);
  }

  /// Lets the work run on without a handle. Its buffers must outlive it, or have an owner.
  void detach() noexcept {
    if (state_) detail::drop_work(*std::exchange(state_, {}), true);
  }

 private:
  friend struct detail::Access;
  friend class Work;

  explicit BasicWork(detail::WorkRef state) noexcept : state_(std::move(state)) {}
  [[nodiscard]] detail::WorkRef state() const { return state_ ? state_ : detail::closed_work(); }
  [[nodiscard]] const core::WorkState* get() const noexcept { return state_.get(); }

  template <class Handler>
  using Waiter = detail::HandlerWaiter<Value, std::decay_t<Handler>>;

  class Wait {
   public:
    using executor_type = net::any_io_executor;
    explicit Wait(detail::WorkRef work) noexcept : work_(std::move(work)) {}
    [[nodiscard]] executor_type get_executor() const { return detail::executor_of(*work_); }
    template <class Handler>
    void operator()(Handler&& handler) const {
      Waiter<Handler>::start(work_, std::forward<Handler>(handler), detail::Reach::wait);
    }

   private:
    detail::WorkRef work_;
  };

  // Holds the handle until the wait starts, so a deferred wait that is dropped abandons the work.
  class OwningWait {
   public:
    using executor_type = net::any_io_executor;
    explicit OwningWait(BasicWork&& work) noexcept : work_(std::move(work)) {}
    [[nodiscard]] executor_type get_executor() const { return detail::executor_of(*work_.state()); }
    template <class Handler>
    void operator()(Handler&& handler) {
      detail::WorkRef work = work_.state_ ? std::move(work_.state_) : detail::closed_work();
      Waiter<Handler>::start(std::move(work), std::forward<Handler>(handler), detail::Reach::work);
    }

   private:
    BasicWork work_;
  };

  detail::WorkRef state_;
};

}  // namespace tutti
