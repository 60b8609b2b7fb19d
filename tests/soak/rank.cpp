// One process: it joins, follows a script with each group, recovers, and if it falls out of the
// job, makes a new engine and joins again.

#include <unistd.h>

#include <csignal>
#include <ctime>
#include <thread>

#include "core/util/hash.hpp"
#include "core/util/text.hpp"
#include "soak/exercise.hpp"
#include "soak/holdings.hpp"

namespace soak {
namespace {

using namespace std::chrono_literals;
using tutti::Errc;
using tutti::Error;
using tutti::Group;
using tutti::core::Clock;
using tutti::core::Duration;
using Task = asio::awaitable<void>;

constexpr Duration short_deadline = 150ms;
constexpr Duration grace = 30ms;

Task pause(Duration length) {
  asio::steady_timer timer(co_await asio::this_coro::executor, length);
  co_await timer.async_wait();
}

/// Of the first culprit, as the error's words give it; or 0.
int culprits_pid(const Error& error) {
  if (error.culprits().empty()) return 0;
  const std::string words = error.what();
  const std::size_t name =
      words.find(tutti::core::format("rank {} (host ", error.culprits().front()));
  return name == std::string::npos ? 0 : std::stoi(words.substr(words.find(", pid ", name) + 6));
}

class Rank {
 public:
  Rank(Board& board, std::uint64_t number)
      : board_(board), random_(tutti::core::mix(board.seed, number)) {}

  void live() {
    if (below(random_, 8) == 0) fail_after(Fault::kill_in_join, board_.on_gpu ? 3s : 10ms);
    // CUDA and NCCL keep some of what they first take.
    auto start = Holdings::look();
    bool is_warm = !board_.on_gpu;
    while (!finished_ && !board_.has_violation) {
      {
        asio::io_context context;
        tutti::Engine engine(context.get_executor(),
                             {.liveness_timeout = board_.liveness, .trace_directory = "off"});
        auto ended = asio::co_spawn(context, serve(engine), asio::use_future);
        context.run();
        ended.get();
      }
      if (exercise_) exercise_->check_untouched();
      is_warm ? check_nothing_left(start) : void(start = Holdings::look());
      is_warm = is_warm || exercise_ != nullptr;
    }
  }

 private:
  /// The kernel sends the signal, so it lands anywhere.
  void fail_after(Fault fault, Duration within) {
    if (std::exchange(doomed_, true)) return;
    const bool freezes = fault == Fault::freeze;
    board_.note_victim(::getpid(), freezes ? fault : Fault::kill);
    if (fault != Fault::kill && !freezes) ++board_.faults.at(static_cast<std::size_t>(fault));
    if (freezes) ++board_.frozen;
    frozen_ = freezes;
    sigevent event{};
    event.sigev_notify = SIGEV_SIGNAL;
    event.sigev_signo = freezes ? SIGSTOP : SIGKILL;
    const std::int64_t ns = 1000L * (1 + below(random_, static_cast<int>(within / 1us)));
    const itimerspec when{{}, {ns / 1000000000, ns % 1000000000}};
    timer_t timer{};
    if (::timer_create(CLOCK_MONOTONIC, &event, &timer) != 0 ||
        ::timer_settime(timer, 0, &when, nullptr) != 0) {
      throw std::runtime_error("a timer cannot be set");
    }
  }

  Task serve(tutti::Engine& engine) {
    try {
      Group world =
          co_await engine.join({.device = board_.on_gpu ? tutti::local_gpu : tutti::no_gpu,
                                .timeout = 2min,
                                .op_timeout = Exercise::patience,
                                .cancel_grace = grace});
      if (board_.on_gpu && !gpu_) gpu_ = test::make_real_gpu(world.device());
      if (!exercise_) exercise_ = std::make_unique<Exercise>(board_, gpu_.get());
      for (;;) {
        const bool stays = co_await follow_script(world);
        if (!stays) break;
        if (script_.second_victim == world.rank())
          fail_after(Fault::kill_in_recovery, board_.on_gpu ? 400ms : 3ms);
        script_ = {};
        world = co_await world.recover({.window = 15s, .timeout = 1min});
        exercise_->check_untouched();
        exercise_->seal_symmetric_memory();
      }
    } catch (const Error& error) {
      // Where a rank is frozen, the rest may be too few.
      if (error.code() != Errc::no_quorum || board_.frozen == 0) judge(error, -1);
    }
    if (!finished_) board_.note_victim(::getpid(), Fault::shutdown);
    const auto began = Clock::now();
    const tutti::ShutdownReport report = co_await engine.shutdown(10s);
    if (exercise_) exercise_->check_time("a shutdown", began, 10s);
    // What waits for the other ranks must still be gone by the time that the holdings are checked.
    if (!report.reclaimed() && report.obstacle().find("has shut it down too") == std::string::npos)
      board_.violate("a shutdown did not finish: " + report.obstacle());
    if (std::exchange(frozen_, false)) {
      --board_.frozen;
      doomed_ = false;
    }
  }

  Script next_script(const Group& world) {
    if (world.size() < board_.ranks) return {.seed = random_(), .steps = 1};
    if (board_.scripts >= board_.quota)
      return {.seed = random_(), .fault = Fault::finish, .steps = 1};
    const Script script =
        Script::draw(tutti::core::mix(board_.seed, board_.scripts++, 0), world.size());
    ++board_.faults.at(static_cast<std::size_t>(script.fault));
    return script;
  }

  /// Says whether this rank goes on to `recover`.
  asio::awaitable<bool> follow_script(Group world) {
    Group part;
    Error failure;
    try {
      Script script = world.rank() == 0 ? next_script(world) : Script();
      const tutti::Buffer bytes(&script, sizeof script, tutti::DataType::uint8,
                                tutti::Memory::host);
      co_await world.broadcast(bytes, 0);
      script_ = script;
      // A job ends only once no rank has a kill coming.
      std::array any_doomed{doomed_ ? 1 : 0};
      co_await world.all_reduce(any_doomed);
      if (script.fault == Fault::finish && any_doomed[0] != 0) script_.fault = Fault::none;
      co_await exercise(world, part);
      co_await commit_fault(world);
    } catch (const Error& error) {
      failure = error;
    }
    if (failure)
      judge(world.error() && failure.code() == Errc::aborted ? world.error() : failure,
            world.world_rank(script_.victim));
    if (failure) part.abort("its parent has failed");
    if (part) co_await part.shutdown(10s);
    finished_ = !failure && script_.fault == Fault::finish;
    const bool leaves = script_.fault == Fault::shutdown && script_.victim == world.rank();
    co_return !finished_ && !leaves && !frozen_ && !board_.has_violation;
  }

  /// The ranks of this one's color, in reverse order.
  [[nodiscard]] tutti::BasicWork<Group> make_part(const Group& world, bool from_list) const {
    const auto color = [&](int rank) {
      return static_cast<int>(tutti::core::mix(script_.seed, rank) % 2);
    };
    if (!from_list) return world.split(color(world.rank()), -world.rank());
    std::vector<int> members;
    for (int rank = world.size(); rank-- > 0;) {
      if (color(rank) == color(world.rank())) members.push_back(rank);
    }
    return world.subgroup(members);
  }

  Task exercise(Group world, Group& part) {
    const bool by_signal = script_.fault <= Fault::freeze;
    exercise_->is_on_time =
        script_.victim != world.rank() ||
        (script_.fault != Fault::freeze && script_.fault != Fault::blocked_loop);
    if (by_signal && script_.victim == world.rank())
      fail_after(script_.fault, board_.on_gpu ? 500ms : 20ms);
    Random random(script_.seed);
    if (board_.is_symmetric) co_await exercise_->use_symmetric_memory(world);
    if (script_.splits) part = co_await make_part(world, below(random, 2) == 0);
    for (int step = 0; by_signal || step < script_.steps; ++step) {
      // Each step draws afresh, since the two parts draw differently.
      Random of_step(random());
      const Group& group = part && below(of_step, 2) == 0 ? part : world;
      if (below(of_step, 4) == 0) {
        co_await exercise_->step_with_other_call(group, of_step);
      } else {
        co_await exercise_->step(group, of_step);
      }
    }
    co_await world.barrier();
  }

  Task commit_fault(Group world) {
    const bool is_victim = script_.victim == world.rank();
    const auto count = static_cast<std::size_t>(1) << (script_.seed % 19);
    const Fault fault = script_.fault;
    if (fault == Fault::none) co_await pause(board_.on_gpu ? 500ms : 2ms);
    if (fault >= Fault::none) co_return;
    if (is_victim && (fault == Fault::shutdown || fault == Fault::recovery)) co_return;
    if (is_victim && fault == Fault::exception) {
      std::ignore = exercise_->start_sum(world, count, Exercise::patience);
      exercise_->note_dropped();
      world.abort("it has thrown");
      co_return;
    }
    const bool is_late = fault == Fault::late_rank || fault == Fault::blocked_loop;
    if (is_victim && fault == Fault::late_rank) co_await world.failed();
    while (is_victim && fault == Fault::blocked_loop && !world.error())
      std::this_thread::sleep_for(1ms);
    // Some come within the grace, and some do not.
    if (!is_victim && fault == Fault::cancellation)
      co_await pause(2 * grace * below(random_, 100) / 100);

    const bool differs = is_victim && fault == Fault::mismatch;
    const tutti::Work sum = exercise_->start_sum(
        world, count + (differs ? 1 : 0), is_late ? short_deadline : Duration(Exercise::patience));
    if (is_victim && fault == Fault::cancellation) sum.cancel();
    const Error error = co_await exercise_->finish(sum);
    if (error) throw Error(error);
    if (fault != Fault::exception && fault != Fault::cancellation) {
      board_.violate("a sum succeeded in spite of " + script_.describe());
    }
    if (is_victim) world.abort("it was too quick to cancel");
    co_await world.failed();
  }

  void judge(const Error& error, int victims_world_rank) {
    const int pid = culprits_pid(error);
    const std::error_code code = error.code();
    const bool is_gone =
        code == Errc::peer_died || code == Errc::peer_frozen || code == Errc::evicted;
    // A rank that has been frozen is out of the job, in whatever way it finds that out.
    if (frozen_ || script_.explains(error, victims_world_rank) ||
        (code == Errc::peer_died && board_.is_victim(pid, Fault::kill)) ||
        (is_gone && board_.is_victim(pid, Fault::freeze)) ||
        (code == Errc::peer_left && board_.is_victim(pid, Fault::shutdown))) {
      return;
    }
    board_.violate(tutti::core::format("with {} (world rank {}), pid {} got {}: {}",
                                       script_.describe(), victims_world_rank, ::getpid(),
                                       code.message(), error.what()));
  }

  /// Threads that nobody joins take a moment to go.
  void check_nothing_left(Holdings& start) {
    Holdings now = Holdings::look();
    for (const auto until = Clock::now() + 10s;
         !now.growth_since(start).empty() && Clock::now() < until; now = Holdings::look()) {
      std::this_thread::sleep_for(1ms);
    }
    if (const std::string more = now.growth_since(start); !more.empty()) {
      board_.violate("an engine left " + more);
    }
    const int by_nccl = now.of_nccl - std::exchange(start.of_nccl, now.of_nccl);
    if (by_nccl > 0 && !board_.on_gpu) board_.violate("an engine left a socket");
    board_.left_by_nccl += by_nccl;
  }

  Board& board_;
  Random random_;
  Script script_;
  std::unique_ptr<test::Gpu> gpu_;
  std::unique_ptr<Exercise> exercise_;
  bool doomed_ = false;
  bool frozen_ = false;
  bool finished_ = false;
};

}  // namespace

int run_rank(Board& board, std::uint64_t number) {
  Rank(board, number).live();
  return 0;
}

}  // namespace soak
