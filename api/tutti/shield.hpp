#pragma once

#include <utility>

#include "tutti/asio.hpp"
#include "tutti/basic_work.hpp"

namespace tutti {

/// Runs `sequence` to completion even if the caller is cancelled. Timeouts still apply.
/// In a coroutine that has already been cancelled, Asio throws from every `co_await`, including
/// this one. There, call `co_await asio::this_coro::reset_cancellation_state()` first.
template <class T>
net::awaitable<T> shield(net::awaitable<T> sequence) {
  const auto executor = co_await net::this_coro::executor;
  auto spawned =
      net::co_spawn(executor, std::move(sequence),
                    net::bind_cancellation_slot(net::cancellation_slot(), net::deferred));
  co_return co_await std::move(spawned);
}

/// Shields a single work, such as a shutdown, from the caller's cancellation.
template <class Value>
auto shield(BasicWork<Value> work) {
  return std::move(work)(net::bind_cancellation_slot(net::cancellation_slot(), net::deferred));
}

}  // namespace tutti
