#pragma once

#include <tutti/tutti.hpp>

namespace train {

/// Runs functions on a second thread, so that the caller's loop keeps the collectives moving.
class Worker {
 public:
  template <class Function>
  asio::awaitable<void> operator()(Function function) {
    return asio::co_spawn(thread_, call(function), asio::use_awaitable);
  }

 private:
  template <class Function>
  static asio::awaitable<void> call(Function function) {
    co_return function();
  }

  asio::thread_pool thread_{1};
};

}  // namespace train
