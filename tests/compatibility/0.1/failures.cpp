// How works and groups fail, shut down and recover.

#include <array>
#include <span>
#include <string>

#include "check.hpp"

namespace user {
namespace {

std::array<tutti::Group, 2> new_pair(const World& world, const tutti::GroupOptions& options = {}) {
  const auto first = world[0].split(0, 0, options);
  const auto second = world[1].split(0, 0, options);
  return {first.sync(), second.sync()};
}

void empty_handles() {
  const tutti::Group group;
  expect(!group && fails_with(Errc::closed, group.barrier()));
  expect(fails_with(Errc::closed, tutti::BasicWork<tutti::Group>()));
  tutti::Work work;
  expect(work.done() && fails_with(Errc::closed, work));
  work = group.flush();
  expect(fails_with(Errc::closed, work));
}

void early_ends(const World& world) {
  auto pair = new_pair(world);
  const tutti::Work failed = pair[1].failed(Where::current());
  expect(!failed.done() && !pair[1].error());
  pair[0].abort("my reason");
  const tutti::Error error = error_of(failed);
  expect(blames(error, Errc::aborted, {0}) && error.buffers_released());
  expect(std::string(error.what()).find("my reason") != std::string::npos);
  expect(pair[1].error().code() == Errc::aborted && fails_with(Errc::aborted, pair[1].barrier()));

  pair = new_pair(world);
  static_cast<void>(pair[0].barrier());
  expect(blames(error_of(pair[1].failed()), Errc::abandoned, {0}));

  pair = new_pair(world, {.cancel_grace = 1ms});
  const tutti::Work cancelled = pair[0].barrier();
  cancelled.cancel();
  expect(fails_with(Errc::cancelled, cancelled) && fails_with(Errc::cancelled, pair[1].failed()));

  pair = new_pair(world);
  expect(fails_with(Errc::timed_out, pair[0].barrier({.timeout = 1ms})));
  expect(fails_with(Errc::timed_out, pair[1].failed()));

  pair = new_pair(world);
  Ints two(2);
  Ints three(3);
  const tutti::Work shorter = pair[0].all_reduce(two);
  expect(fails_with(Errc::mismatch, pair[1].all_reduce(three)));
  expect(fails_with(Errc::mismatch, shorter));
  expect(!world[0].error() && !world[1].error());
}

void shutdowns(const World& world) {
  auto pair = new_pair(world);
  const tutti::Work failed = pair[0].failed();
  const tutti::ShutdownReport drained = pair[0].shutdown(ample).sync();
  expect(drained.clean() && drained.cut_off().empty());
  expect(drained.reclaimed() && drained.obstacle().empty());
  expect(fails_with(Errc::closed, failed) && fails_with(Errc::closed, pair[0].barrier()));
  Ints in(1);
  expect(blames(error_of(pair[1].recv(in, 0)), Errc::peer_left, {0}));

  pair = new_pair(world);
  const tutti::Work unmatched = pair[0].barrier();
  const tutti::ShutdownReport cut = pair[0].shutdown(1ms).sync();
  const std::span<const tutti::Error> errors = cut.cut_off();
  expect(!cut.clean() && errors.size() == 1 && fails_with(Errc::aborted, unmatched));
}

net::awaitable<void> go_on_without_one(tutti::Group group) {
  const tutti::Group rest = co_await group.recover();
  Ints sum(1, group.rank());
  co_await rest.all_reduce(sum);
  expect(rest.size() == 2 && rest.world_rank(1) == 2 && sum[0] == 2);

  const tutti::Recovery& recovery = rest.recovery();
  expect(recovery.generation > group.recovery().generation && rest.replacements_waiting() == 0);
  expect(recovery.new_ranks == Ints{0, tutti::no_rank, 1} && recovery.old_ranks == Ints{0, 2});
  const tutti::Recovery::Counts completed = recovery.completed;
  expect(completed.host == 1 && completed.device == 0);
  expect(recovery.delivered.at(2).host == (group.rank() == 0 ? 1U : 0U));
}

void a_death() {
  World world(3, patient);
  on_threads(world, [](const tutti::Group& group) {
    Ints message(1);
    group.barrier().sync();
    if (group.rank() == 0) group.send(message, 2).sync();
    if (group.rank() == 2) group.recv(message, 0).sync();
  });
  expect(world[0].recovery().generation == 0 && world[0].recovery().new_ranks.empty());
  const tutti::Work own = world[1].failed();
  world.kill(1);
  expect(fails_with(Errc::aborted, own));
  expect(blames(error_of(world[0].failed()), Errc::peer_died, {1}));
  expect(blames(error_of(world[2].barrier()), Errc::peer_died, {1}));
  world.run(go_on_without_one);
  expect(fails_with(Errc::closed, world[0].barrier()));
  const tutti::Metrics metrics = world.engine(0).metrics();
  expect(metrics.group_failures == 1 && metrics.recoveries == 1);
}

void a_minority(const World& world) {
  const auto pair = new_pair(world);
  expect(blames(error_of(pair[0].recover({.window = 1ms})), Errc::no_quorum, {1}));
  const auto alone = pair[0].recover({.window = 1ms, .min_ranks = 1}, Where::current());
  expect(alone.sync().size() == 1);
}

void a_pause(World& world) {
  world.freeze(1);
  const tutti::Work first = world[0].barrier();
  world.thaw(1);
  world[1].barrier().sync();
  first.sync();
}

void a_freeze() {
  World world(2);
  world.freeze(1);
  expect(blames(error_of(world[0].failed()), Errc::peer_frozen, {1}));
}

}  // namespace

void check_failures() {
  empty_handles();
  World world(2, patient);
  expect(thrown_by([&] { world.kill(2); }).code() == Errc::invalid_argument);
  early_ends(world);
  shutdowns(world);
  a_pause(world);
  a_minority(world);
  world.engine(0).abort("my reason");
  expect(fails_with(Errc::aborted, world[1].failed()));
  a_death();
  a_freeze();
}

}  // namespace user
