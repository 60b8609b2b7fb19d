// One process of a short job. It is written as the manual says: under tutti::run, with the loop
// that recovers, and with no barrier at its end.

#include <tutti/tutti.hpp>

#include <fcntl.h>
#include <sched.h>

#include <algorithm>

#include "bench/calls.hpp"
#include "bench/pattern.hpp"
#include "core/util/hash.hpp"
#include "core/util/text.hpp"
#include "soak/jobs/board.hpp"
#include "soak/random.hpp"
#include "support/restrictions.hpp"

namespace soak::jobs {
namespace {

using namespace std::chrono_literals;
using tutti::Errc;
using tutti::Error;
using tutti::Group;
using tutti::core::mix;
using Task = asio::awaitable<void>;
using Bytes = std::vector<std::byte>;

constexpr std::size_t max_pending = 64;

Task sleep_for(tutti::core::Duration length) {
  asio::steady_timer timer(co_await asio::this_coro::executor, length);
  co_await timer.async_wait();
}

class Rank {
 public:
  Rank(Board& board, int rank)
      : board_(board),
        plan_(board.plan),
        report_(board.report(rank)),
        rank_(rank),
        own_random_(mix(plan_.seed, rank, 1)) {}

  Task live(tutti::Engine& engine) {
    const bool is_hasty = plan_.fault == Fault::suspension;
    Group world = co_await engine.join({.op_timeout = is_hasty ? 3 * plan_.liveness : 60s});
    if (is_victim_of(Fault::kill_after_join)) std::raise(SIGKILL);
    for (;;) {
      try {
        co_await train(world);
        break;
      } catch (const Error& error) {
        std::fprintf(stderr, "%s: %s\n", error.code().message().c_str(), error.what());
        judge(error);
        if (!error.recoverable()) throw;
      }
      world = co_await world.recover({.window = 10 * plan_.liveness});
      ++report_.recoveries;
    }
    Ranks members;
    for (int rank = 0; rank < world.size(); ++rank) members |= only(world.world_rank(rank));
    report_.finished_with = members;
  }

 private:
  [[nodiscard]] bool is_victim_of(Fault fault) const {
    return plan_.fault == fault && plan_.victim == rank_;
  }

  Task train(Group world) {
    std::vector groups{world};
    if (plan_.columns != 0) {
      const Group row = co_await world.split(world.rank() / plan_.columns, 0, {.name = "row"});
      const Group column =
          co_await world.split(world.rank() % plan_.columns, 0, {.name = "column"});
      groups = {row, column, world};
    }
    Random random(mix(plan_.seed, world.recovery().generation, 2));
    for (std::array done{0}; done[0] == 0;) {
      for (const Group& group : groups) co_await call(group, random(), 14);
      done[0] = board_.may_finish ? 1 : 0;
      co_await world.all_reduce(done, {.op = tutti::Op::min});
      report_.has_stepped = true;
      if (done[0] == 0) co_await sleep_for(2ms * world.size());
    }
    if (world.recovery().generation == 0) co_await misbehave(world);
    if (plan_.fault == Fault::detached_flood) co_return;
    if (below(own_random_, 4) == 0) co_await sleep_for(100us * below(own_random_, 100));
    const Group& last = groups.at(random() % groups.size());
    co_await call(last, random(), world.size() > 8 ? 18 : 21);
  }

  /// A random operation of up to 2 to the `bits` bytes, or twice that.
  Task call(Group group, std::uint64_t seed, int bits) {
    using bench::Kind;
    Random random(seed);
    bench::Operation operation{.rank = group.rank(), .size = group.size()};
    const int kind = below(random, static_cast<int>(Kind::scatter_v) + 4);
    operation.kind =
        kind > static_cast<int>(Kind::scatter_v) ? Kind::sendrecv : static_cast<Kind>(kind);
    operation.root = below(random, group.size());
    const int size = 1 << (below(random, 3) == 0 ? bits : below(random, bits));
    operation.resize(static_cast<std::size_t>(size) +
                     static_cast<std::size_t>(below(random, size)));

    Bytes in(operation.in_count() * sizeof(float));
    bench::fill_input(operation, static_cast<unsigned>(seed), in);
    // Each rank chooses for itself.
    const bool in_place =
        (operation.kind == Kind::all_reduce || operation.kind == Kind::all_to_all ||
         operation.kind == Kind::all_to_all_v) &&
        below(own_random_, 2) == 0;
    const bool sends_out = operation.kind == Kind::broadcast && operation.root == group.rank();
    Bytes out =
        in_place || sends_out ? in : Bytes(operation.out_count() * sizeof(float), bench::poison);
    const auto floats = [](Bytes& bytes) {
      return tutti::Buffer(bytes.data(), bytes.size() / sizeof(float), tutti::DataType::float32,
                           tutti::Memory::host);
    };
    const std::vector<std::size_t> counts = operation.counts();
    const bench::Arguments arguments{floats(in_place ? out : in), floats(out), {counts}};
    if (operation.kind == Kind::sendrecv && below(own_random_, 2) == 0) {
      const tutti::Work send = group.send(arguments.in, operation.next());
      co_await group.recv(arguments.out, operation.previous());
      co_await send.wait();
    } else {
      co_await bench::start_call(group, operation, arguments);
    }
    if (bench::count_wrong(operation, static_cast<unsigned>(seed), out) != 0)
      board_.violate(tutti::core::format("rank {} has got wrong data", rank_));
    ++report_.results;
  }

  Task misbehave(Group world) {
    if (plan_.fault == Fault::no_memory) {
      Bytes bytes(std::size_t{20} << 20U);
      const tutti::Buffer values(bytes.data(), bytes.size(), tutti::DataType::float8_e4m3,
                                 tutti::Memory::host);
      if (rank_ == plan_.victim) test::restrict_process("address-space");
      co_await world.all_reduce(values, {.op = tutti::Op::premul_sum, .scale = 2});
    } else if (plan_.fault == Fault::refused_gather) {
      co_await gather_wrongly(world);
    } else if (is_victim_of(Fault::detached_flood)) {
      static const std::array<int, 1> value{};
      for (std::size_t sent = 0; sent < 100000; ++sent)
        world.send(value, (rank_ + 1) % world.size()).detach();
    }
  }

  Task gather_wrongly(Group world) const {
    const std::array<int, 2> in{};
    std::vector<int> out(in.size() * static_cast<std::size_t>(world.size()));
    if (rank_ == plan_.victim) out.pop_back();
    const tutti::Work gather = world.gather(in, out, plan_.victim);
    // The victim stays, so that its exit is not what tells the others.
    if (rank_ == plan_.victim) co_await world.failed();
    co_await gather.wait();
    co_await world.barrier();
  }

  void judge(const Error& error) {
    const Ranks at_fault = plan_.at_fault();
    if (has(at_fault, rank_)) return;
    bool is_right =
        error.recoverable() && plan_.fault != Fault::none && plan_.fault != Fault::suspension;
    if (plan_.fault == Fault::refused_gather) {
      report_.saw_refusal =
          std::string_view(error.what()).find("refused gather") != std::string::npos;
      is_right = error.code() == Errc::mismatch;
    } else if (plan_.fault == Fault::sigterm) {
      is_right = is_right && error.code() == Errc::peer_left;
    }
    if (!is_right ||
        !std::ranges::all_of(error.culprits(), [&](int rank) { return has(at_fault, rank); })) {
      board_.violate(tutti::core::format("rank {} is healthy, and got {}: {}", rank_,
                                         error.code().message(), error.what()));
    }
  }

  Board& board_;
  const Plan& plan_;
  Board::Report& report_;
  int rank_;
  Random own_random_;
};

}  // namespace

int run_rank(Board& board, int rank) {
  {
    const std::string path = tutti::core::format("/run/netns/node{}", board.plan.machine_of(rank));
    const tutti::cli::File machine(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
    tutti::cli::checked(::setns(machine.get(), CLONE_NEWNET), "setns");
  }
  Rank self(board, rank);
  return tutti::run([&](tutti::Engine& engine) { return self.live(engine); },
                    {.engine = {.liveness_timeout = board.plan.liveness,
                                .max_pending = max_pending,
                                .trace_directory = "off"}});
}

}  // namespace soak::jobs
