#pragma once

#include <memory>
#include <new>
#include <optional>
#include <type_traits>
#include <utility>

#include "tutti/asio.hpp"
#include "tutti/detail/work_ref.hpp"

namespace tutti::detail {

/// Returns the engine's executor, or Asio's system executor if the engine's is gone.
net::any_io_executor executor_of(const core::WorkState& work);

/// Returns whether `context` is the engine's. If not, arranges for its destruction to end the waits
/// whose handlers would run on it.
bool track_context(const core::WorkState& work, net::execution_context& context);

/// Returns the handler's executor, or the engine's if it has none. For such a handler Asio reports
/// its system executor or, from Asio 1.38 on, its inline executor, which cannot be posted to.
template <class Handler>
auto handler_executor(const Handler& handler, const core::WorkState& work) {
  using Own = net::associated_executor_t<Handler>;
  if constexpr (std::is_same_v<Own, net::system_executor>) {
    return net::get_associated_executor(handler, executor_of(work));
  } else if constexpr (std::is_same_v<Own, net::associated_executor_t<void (*)()>>) {
    return executor_of(work);
  } else {
    return net::get_associated_executor(handler);
  }
}

/// Specialised for each type that a work can yield.
template <class Value>
Value make_value(const std::shared_ptr<void>& value);

/// Whether an Asio cancellation cancels only the wait, or the work itself.
enum class Reach : bool { wait, work };

template <class Value, class Handler>
class HandlerWaiter final : public Waiter {
 public:
  template <class Given>
  static void start(WorkRef work, Given&& handler, Reach reach) {
    static_assert(alignof(HandlerWaiter) <= alignof(std::max_align_t));
    core::WorkState& state = *work;
    auto slot = net::get_associated_cancellation_slot(handler);
    Owner self(new (allocate_waiter(state, sizeof(HandlerWaiter)))
                   HandlerWaiter(std::move(work), std::forward<Given>(handler)));
    self->owns_work = reach == Reach::work;
    if (slot.is_connected() && !is_done(state)) {
      slot.assign([work = self->work_, reach, waiter = self.get()](net::cancellation_type type) {
        if (reach == Reach::wait) {
          if (type != net::cancellation_type::none) cancel_waiter(*work, waiter);
        } else if ((type & net::cancellation_type::terminal) != net::cancellation_type::none) {
          cancel_work(*work);
        }
      });
    }
    add_waiter(state, *self.release());
  }

  void complete(bool may_run_now) override {
    if (guard_) {
      send(std::move(*guard_), may_run_now);
    } else if (plain_guard_) {
      const bool here = may_run_now && plain_guard_->get_executor().running_in_this_thread();
      here ? invoke(Owner(this)) : send(std::move(*plain_guard_), false);
    }
  }

 private:
  struct Free {
    void operator()(HandlerWaiter* self) const noexcept {
      const WorkRef work = std::move(self->work_);
      self->~HandlerWaiter();
      free_waiter(*work, self);
    }
  };
  using Owner = std::unique_ptr<HandlerWaiter, Free>;
  using Executor = decltype(handler_executor(std::declval<Handler&>(), *WorkRef()));

  using Plain = net::io_context::executor_type;

  template <class Given>
  HandlerWaiter(WorkRef&& work, Given&& handler)
      : work_(std::move(work)), handler_(std::forward<Given>(handler)) {
    Executor executor = handler_executor(handler_, *work_);
    if constexpr (std::is_same_v<Executor, net::any_io_executor>) {
      if (const auto* plain = executor.template target<Plain>()) {
        note_context(plain->context());
        plain_guard_.emplace(*plain);
        return;
      }
    }
    if constexpr (requires { note_context(net::query(executor, net::execution::context)); }) {
      note_context(net::query(executor, net::execution::context));
    }
    guard_.emplace(std::move(executor));
  }
  ~HandlerWaiter() = default;

  void note_context(net::execution_context& own) {
    context = &own;
    on_engine_context = track_context(*work_, own);
  }

  template <class Guard>
  [[gnu::noinline]] void send(Guard&& held, bool may_run_now) {
    const Guard guard = std::forward<Guard>(held);
    const auto allocator = net::get_associated_allocator(handler_);
    auto resume =
        net::bind_allocator(allocator, [self = Owner(this)]() mutable { invoke(std::move(self)); });
    if (may_run_now) {
      net::dispatch(guard.get_executor(), std::move(resume));
    } else {
      net::post(guard.get_executor(), std::move(resume));
    }
  }

  // The waiter is freed first, so that the handler can wait on the same work without allocating.
  static void invoke(Owner self) {
    Handler handler = std::move(self->handler_);
    Error error = std::move(self->outcome);
    net::get_associated_cancellation_slot(handler).clear();
    if constexpr (std::is_void_v<Value>) {
      self.reset();
      std::move(handler)(std::move(error));
    } else {
      Value value = error ? Value() : make_value<Value>(value_of(*self->work_));
      self.reset();
      std::move(handler)(std::move(error), std::move(value));
    }
  }

  WorkRef work_;
  Handler handler_;
  // Only one of these is set. An io_context executor is unwrapped when the wait starts, so that
  // completion does not pay for type erasure.
  std::optional<net::executor_work_guard<Plain>> plain_guard_;
  std::optional<net::executor_work_guard<Executor>> guard_;
};

}  // namespace tutti::detail
