// Each way to await a work, and what a cancellation reaches.

#include <coroutine>
#include <exception>
#include <future>
#include <stdexcept>
#include <tuple>

#include "check.hpp"

namespace user {
namespace {

net::awaitable<int> count_ranks(tutti::Group group) {
  Ints one(1, 1);
  co_await group.all_reduce(one, {.op = tutti::Op::sum, .timeout = ample});
  co_return one[0];
}

net::awaitable<void> meet(tutti::Group group) { co_await group.barrier(); }

net::awaitable<void> in_asio(tutti::Group group) {
  co_await group.barrier().wait();
  co_await group.barrier()(net::use_awaitable);
  const tutti::Work named = group.barrier();
  co_await named.wait();
  co_await named.wait(net::use_awaitable);
  const std::tuple<tutti::Error> fine = co_await named.wait(net::as_tuple(net::deferred));
  expect(!std::get<0>(fine));

  const tutti::Group child = co_await group.split(0, 0);
  const tutti::BasicWork<tutti::Group> split = child.split(0, 0);
  const std::tuple<tutti::Error, tutti::Group> both =
      co_await split.wait(net::as_tuple(net::deferred));
  expect(!std::get<0>(both) && std::get<1>(both).size() == 2);

  tutti::Error refusal;
  try {
    co_await group.send({}, 99);
  } catch (const tutti::Error& error) {
    refusal = error;
  }
  expect(refusal.code() == Errc::invalid_argument);

  const int ranks = co_await tutti::shield(count_ranks(group));
  co_await tutti::shield(meet(group));
  co_await tutti::shield(group.barrier());
  const tutti::ShutdownReport report = co_await tutti::shield(child.shutdown(ample));
  expect(ranks == 2 && report.clean());
}

/// A coroutine type that is not Asio's.
struct Task {
  struct promise_type {  // NOLINT(readability-identifier-naming)
    std::promise<void> ended;
    Task get_return_object() { return {ended.get_future()}; }
    std::suspend_never initial_suspend() noexcept { return {}; }
    std::suspend_never final_suspend() noexcept { return {}; }
    void return_void() { ended.set_value(); }
    void unhandled_exception() { ended.set_exception(std::current_exception()); }
  };
  std::future<void> ended;
};

Task in_a_task(tutti::Group group) {
  co_await group.barrier();
  const tutti::Work named = group.barrier();
  co_await named;
  const tutti::Group child = co_await group.split(0, 0);
  expect(named.done() && child.size() == 2);
  co_await group.send({}, 99);
}

void with_tokens(const tutti::Group& group) {
  expect(thrown_by([&] { in_a_task(group).ended.get(); }).code() == Errc::invalid_argument);
  group.barrier()(net::use_future).get();
  expect(group.split(0, 0).wait(net::use_future).get().size() == 2);
  std::future<void> refused = group.send({}, 99)(net::use_future);
  expect(thrown_by([&] { refused.get(); }).code() == Errc::invalid_argument);

  net::io_context context;
  int calls = 0;
  group.barrier()(net::bind_executor(context, [&](tutti::Error error) {
    expect(!error && context.get_executor().running_in_this_thread());
    ++calls;
  }));
  expect(calls == 0);
  context.run();
  expect(calls == 1);
}

/// Runs all that the cancellation of `start`'s wait sets off.
template <class Start>
tutti::Error outcome_if_cancelled(const Start& start) {
  net::io_context context;
  net::cancellation_signal signal;
  tutti::Error outcome;
  const auto keep = [&](tutti::Error error) { outcome = std::move(error); };
  start(net::bind_cancellation_slot(signal.slot(), net::bind_executor(context, keep)),
        [&] { signal.emit(net::cancellation_type::terminal); });
  context.run();
  return outcome;
}

void cancellations(const World& world) {
  const Ints out{7};
  Ints in(1);
  const tutti::Work named = world[0].recv(in, 1);
  const tutti::Error of_a_wait = outcome_if_cancelled([&](auto token, auto cancel) {
    named.wait(token);
    cancel();
  });
  expect(of_a_wait.code() == Errc::cancelled && !named.done());
  named.cancel();
  expect(fails_with(Errc::cancelled, named));

  const tutti::Error of_a_work = outcome_if_cancelled([&](auto token, auto cancel) {
    world[0].recv(in, 1)(token);
    cancel();
  });
  expect(of_a_work.code() == Errc::cancelled);
  expect(fails_with(Errc::timed_out, world[0].recv(in, 1, {.timeout = 1ms})));
  static_cast<void>(world[0].recv(in, 1));

  // All four receives were withdrawn, so the message goes to this one.
  const tutti::Error shielded = outcome_if_cancelled([&](auto token, auto cancel) {
    tutti::shield(world[0].recv(in, 1))(token);
    cancel();
    world[1].send(out, 0).sync();
  });
  expect(!shielded && in == out && !world[0].error());
}

net::awaitable<void> block_the_loop(tutti::Group group) {
  Ints in(1);
  expect(fails_with(Errc::invalid_argument, group.recv(in, tutti::any_peer)));
  co_return;
}

net::awaitable<void> fail_on_one(tutti::Group group) {
  if (group.rank() == 1) throw std::range_error("mine");
  co_await group.barrier();
}

}  // namespace

void check_awaiting() {
  World world(2, patient);
  world.run(in_asio);
  on_threads(world, with_tokens);
  cancellations(world);
  world.run([](tutti::Group group) { return block_the_loop(std::move(group)); });
  bool thrown = false;
  try {
    world.run(fail_on_one);
  } catch (const std::range_error&) {
    thrown = true;
  }
  expect(thrown);
}

}  // namespace user
