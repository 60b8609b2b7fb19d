#pragma once

#include <stop_token>
#include <type_traits>
#include <utility>

#include "tutti/asio.hpp"
#include "tutti/detail/awaiter.hpp"
#include "tutti/detail/handler_waiter.hpp"
#include "tutti/detail/work_ref.hpp"
#include "tutti/timeout.hpp"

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

// Asio probes an operation with several tokens. In functions of their own, these fail only once.
template <bool IsTemporary>
auto require_temporary_work() {
  static_assert(IsTemporary, "tutti: this work has a name; co_await work.wait()");
}
template <bool IsStarted>
auto require_started_batch() {
  static_assert(IsStarted, "tutti: a batch has not started; co_await batch.start()");
}
}  // namespace detail

/// A handle to an operation that has already started. It completes once, with an Error or a
/// `Value`.
///
/// A temporary handle is an Asio operation: await it, or call it with a completion token. A handler
/// runs on its associated executor, by default the engine's, and never inside the call that starts
/// the wait. A wait allocates memory only if the handler is very large or another wait on the same
/// work is in progress.
template <class Value>
class [[nodiscard]] BasicWork {
  using Signature = detail::Completion<Value>::Signature;

 public:
  /// An empty handle. Waiting for it fails with `closed`.
  BasicWork() noexcept = default;
  BasicWork(BasicWork&&) noexcept = default;
  BasicWork& operator=(BasicWork&& other) noexcept {
    BasicWork taken(std::move(other));
    std::swap(state_, taken.state_);
    return *this;
  }

  /// Destroying the handle of a pending operation stops all access to its host buffers and fails
  /// its group with `abandoned`. The destructor never waits for a peer or the GPU.
  ~BasicWork() {
    if (state_) detail::drop_work(*state_, false);
  }

  /// Waits for a temporary handle. A terminal cancellation of the wait acts as `cancel()`.
  template <net::completion_token_for<Signature> Token>
  auto operator()(Token&& token) && {
    return net::async_initiate<Token, Signature>(OwningWait(std::move(*this)), token);
  }

  /// Makes Asio take a named handle for an operation, so that awaiting one gives an error with the
  /// remedy.
  template <net::completion_token_for<Signature> Token>
  auto operator()(Token&& token) const& {
    detail::require_temporary_work<sizeof(Token) == 0>();
    return wait(std::forward<Token>(token));
  }

  /// Waits for a named handle, and may be called any number of times. Cancelling the wait ends only
  /// the wait; the operation keeps running.
  template <net::completion_token_for<Signature> Token = net::deferred_t>
  auto wait(Token&& token = {}) const& {
    return net::async_initiate<Token, Signature>(Wait(state()), token);
  }
  template <net::completion_token_for<Signature> Token = net::deferred_t>
  auto wait(Token&& token = {}) && {
    return std::move(*this)(std::forward<Token>(token));
  }

  /// Supports coroutine types other than Asio's. The coroutine continues at once if the work has
  /// ended, and otherwise resumes on the engine's executor. If it is destroyed while it awaits a
  /// temporary handle, that handle is destroyed too.
  detail::Awaiter<BasicWork> operator co_await() && noexcept {
    return detail::Awaiter<BasicWork>(std::move(*this));
  }
  detail::Awaiter<const BasicWork&> operator co_await() const& noexcept {
    return detail::Awaiter<const BasicWork&>(*this);
  }

  /// Blocks the calling thread until the work ends, and throws its Error if it failed. On a thread
  /// that runs the engine's executor, it throws `invalid_argument` instead of blocking.
  Value sync() const {  // NOLINT(modernize-use-nodiscard): the outcome is the exception
    const detail::WorkRef work = state();
    detail::sync_work(*work);
    if constexpr (!std::is_void_v<Value>) return detail::make_value<Value>(detail::value_of(*work));
  }

  /// Like `sync`, but returns false if the work is still pending after `limit`. It keeps running.
  [[nodiscard]] bool sync_for(Timeout limit) const {
    return detail::sync_work_for(*state(), limit.value_or(Timeout::Duration::max()));
  }

  [[nodiscard]] bool done() const noexcept { return !state_ || detail::is_done(*state_); }

  /// Requests cancellation. An operation has `cancel_grace` to finish, after which its group fails.
  /// A host `recv` that has not been matched is withdrawn at once. Safe to call from any thread.
  void cancel() const noexcept {
    if (state_) detail::cancel_work(*state_);
  }

  /// Calls `cancel()` when a stop is requested, or at once if it has been.
  void cancel_on(const std::stop_token& token) const& {
    if (state_) detail::cancel_on(*state_, token);
  }
  BasicWork cancel_on(const std::stop_token& token) && {
    cancel_on(token);
    return std::move(*this);
  }

  /// Lets the work keep running without a handle. Its buffers must outlive it, or have an owner
  /// (see `Buffer::owned_by`).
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

  // Owns the handle until the wait starts, so destroying a deferred wait abandons the work.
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
