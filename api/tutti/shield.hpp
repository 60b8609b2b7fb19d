#pragma once

#include <utility>

#include "tutti/asio.hpp"
#include "tutti/basic_work.hpp"

namespace tutti {

/// Runs `sequence` to its end, out of reach of the caller's cancellation. Deadlines still hold.
/// Asio refuses every `co_await` in a coroutine that is cancelled already, this one included:
/// there, `co_await asio::this_coro::reset_cancellation_state()` first.
template <class T>
net::awaitable<T> shield(net::awaitable<T> sequence) {
  const auto executor = co_await net::this_coro::executor;
  auto spawned =
      net::co_spawn(executor, std::move(sequence),
                    net::bind_cancellation_slot(net::cancellation_slot(), net::deferred));
  co_return co_await std::move(spawned);
}

/// The same for one work, such as a shutdown.
template <class Value>
auto shield(BasicWork<Value> work) {
  return std::move(work)(net::bind_cancellation_slot(net::cancellation_slot(), net::deferred));
}

}  // namespace tutti
