#pragma once

#include <memory>
#include <mutex>
#include <optional>

#include "core/util/fork_generation.hpp"
#include "core/util/list.hpp"
#include "core/util/reactor.hpp"
#include "tutti/asio.hpp"

namespace tutti::executor {

/// A Reactor on any Asio executor. When the execution context dies, an Asio service destroys the
/// reactor's Asio objects, before the context destroys any coroutine frame.
class AsioReactor final : public core::Reactor, public std::enable_shared_from_this<AsioReactor> {
 public:
  static std::shared_ptr<AsioReactor> create(const net::any_io_executor& executor);

  void post(Callback callback) override;
  std::unique_ptr<core::Timer> make_timer(Callback callback) override;
  std::unique_ptr<core::FdWatcher> make_fd_watcher(int descriptor, Callback callback) override;
  void on_death(Callback callback) override;
  [[nodiscard]] bool runs_in_this_thread() const override;

  /// Asio's system executor once the execution context is gone.
  [[nodiscard]] net::any_io_executor executor() const;
  [[nodiscard]] bool belongs_to(const net::execution_context& context) const noexcept {
    return &context == context_;
  }

 private:
  struct Slot;
  class Handle;
  class AsioTimer;
  class AsioFdWatcher;
  class Service;

  [[nodiscard]] bool is_forked_child() const noexcept {
    return core::fork_count != fork_generation_;
  }
  void die();

  unsigned fork_generation_ = core::fork_count;
  const net::execution_context* context_ = nullptr;  ///< Only compared.
  mutable std::mutex mutex_;
  net::any_io_executor executor_;  ///< Empty once dead.
  /// The same executor, if it is a plain `io_context`'s: posting to that is faster.
  std::optional<net::io_context::executor_type> plain_;
  core::List<Slot> slots_;
  Callback on_death_;
};

}  // namespace tutti::executor
