#include "tutti/testing.hpp"

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <mutex>

#include "frontend/access.hpp"
#include "lifecycle/engine_state.hpp"
#include "os/random.hpp"

namespace tutti::testing {
namespace {

using namespace std::chrono_literals;
using detail::Access;

/// Each rank takes three threads, and up to a descriptor for each other rank.
constexpr int max_ranks = 256;

/// What the ranks' threads share with the test's.
struct Signals {
  std::mutex mutex;
  std::condition_variable changed;
};

struct Condition {
  bool killed = false;
  bool frozen = false;
  bool in_body = false;
  int stopped_threads = 0;
};

}  // namespace

class World::Ranks {
 public:
  struct Rank {
    explicit Rank(const EngineOptions& options) : engine(own_thread, options) {}

    std::shared_ptr<Condition> condition = std::make_shared<Condition>();
    net::cancellation_signal cancel;
    Engine engine;
    Group world;
  };

  Ranks(int size, const WorldOptions& options) {
    control::LaunchConfig config;
    config.size = size;
    config.source = "testing::World";
    config.locator.kind = control::StoreLocator::Kind::local;
    config.locator.token = os::random_id();
    config.opens_no_port = true;
    config.secret = control::Secret(control::make_nonce());
    const WorldOptions usual;
    std::vector<BasicWork<Group>> joins;
    for (; config.rank < size; ++config.rank) {
      config.hosts_store = config.rank == 0;
      const Rank& rank = all.emplace_back(
          EngineOptions{.liveness_timeout = options.liveness_timeout ? options.liveness_timeout
                                                                     : usual.liveness_timeout,
                        .log = options.log,
                        .trace_directory = "off"});
      joins.push_back(
          Access::join(rank.engine,
                       {.timeout = 1min,
                        .op_timeout = options.op_timeout ? options.op_timeout : usual.op_timeout},
                       config, {}));
    }
    for (std::size_t i = 0; i < joins.size(); ++i) all[i].world = joins[i].sync();
  }
  Ranks(const Ranks&) = delete;
  Ranks& operator=(const Ranks&) = delete;
  ~Ranks() {  // NOLINT(bugprone-exception-escape): a shutdown does not fail
    for (Rank& rank : all) kill(rank);
    for (Rank& rank : all) rank.engine.shutdown(1s).sync();
  }

  Rank& at(int rank) {
    if (rank >= 0 && rank < std::ssize(all)) return all[static_cast<std::size_t>(rank)];
    throw Error(Errc::invalid_argument,
                core::format("testing::World: there is no rank {}; give one from 0 to {}", rank,
                             all.size() - 1));
  }

  void run(const std::function<net::awaitable<void>(Group)>& body) {
    std::unique_lock lock(signals_->mutex);
    for (Rank& rank : all) {
      rank.condition->in_body = !rank.condition->killed && !rank.condition->frozen;
      if (rank.condition->in_body)
        net::post(rank.engine.get_executor(), [&] { start(rank, body); });
    }
    const auto runs = [](const Rank& rank) { return rank.condition->in_body; };
    const auto advances = [&](const Rank& rank) { return runs(rank) && !rank.condition->frozen; };
    while (std::ranges::any_of(all, runs)) {
      signals_->changed.wait(lock, [&] { return std::ranges::none_of(all, advances); });
      if (const auto frozen = std::ranges::find_if(all, runs); frozen != all.end()) {
        lock.unlock();
        kill(*frozen);
        lock.lock();
      }
    }
    if (thrown_) std::rethrow_exception(std::exchange(thrown_, {}));
  }

  void kill(Rank& rank) {
    {
      const std::scoped_lock lock(signals_->mutex);
      if (std::exchange(rank.condition->killed, true)) return;
    }
    lifecycle::EngineState& state = Access::state_of(rank.engine);
    {
      // The control thread drops the links before it would announce the abort.
      const core::Lock lock(state.runtime());
      for (const auto& job : state.jobs()) job->simulate_crash();
      state.abort({Errc::aborted, "was killed by the test"});
    }
    rank.engine.shutdown(0s).detach();
    cancel(rank);
    thaw(rank);
  }

  void freeze(Rank& rank) {
    Condition& condition = *rank.condition;
    lifecycle::EngineState& state = Access::state_of(rank.engine);
    std::shared_ptr<core::Reactor> control;
    std::shared_ptr<core::Reactor> events;
    {
      const core::Lock lock(state.runtime());
      if (state.refusal()) return;
      control = state.control();
      events = state.events();
    }
    std::unique_lock lock(signals_->mutex);
    if (condition.killed || std::exchange(condition.frozen, true)) return;
    const auto stop = [signals = signals_, own = rank.condition] {
      std::unique_lock held(signals->mutex);
      ++own->stopped_threads;
      signals->changed.notify_all();
      signals->changed.wait(held, [&] { return !own->frozen; });
      --own->stopped_threads;
    };
    control->post(stop);
    events->post(stop);
    net::post(rank.engine.get_executor(), stop);
    // Two bodies may be freezing each other's ranks, so neither waits for the other's loop.
    const auto is_here = [](const Rank& each) {
      return Access::state_of(each.engine).runs_in_this_thread();
    };
    const int threads = std::ranges::any_of(all, is_here) ? 2 : 3;
    signals_->changed.notify_all();
    signals_->changed.wait(
        lock, [&] { return condition.stopped_threads >= threads || !condition.frozen; });
  }

  void thaw(Rank& rank) {
    const std::scoped_lock lock(signals_->mutex);
    rank.condition->frozen = false;
    signals_->changed.notify_all();
  }

  std::deque<Rank> all;

 private:
  void start(Rank& rank, const std::function<net::awaitable<void>(Group)>& body) {
    const auto on_end = [this, &rank](const std::exception_ptr& thrown) {
      std::unique_lock lock(signals_->mutex);
      if (thrown && !thrown_ && !rank.condition->killed && !rank.condition->frozen) {
        thrown_ = thrown;
        lock.unlock();
        for (Rank& other : all) {
          other.engine.abort(core::format("the body of rank {} threw", rank.world.rank()));
          cancel(other);
        }
        lock.lock();
      }
      rank.condition->in_body = false;
      signals_->changed.notify_all();
    };
    net::co_spawn(
        rank.engine.get_executor(), [&] { return body(rank.world); },
        net::bind_cancellation_slot(rank.cancel.slot(), on_end));
  }

  void cancel(Rank& rank) {
    net::post(rank.engine.get_executor(), [signals = signals_, &rank, own = rank.condition] {
      std::unique_lock lock(signals->mutex);
      if (!own->in_body) return;
      lock.unlock();
      rank.cancel.emit(net::cancellation_type::terminal);
    });
  }

  std::shared_ptr<Signals> signals_ = std::make_shared<Signals>();
  std::exception_ptr thrown_;
};

World::World(int size, const WorldOptions& options) {
  if (size < 1 || size > max_ranks) {
    throw Error(Errc::invalid_argument,
                core::format("testing::World: size is {}; give from 1 to {}", size, max_ranks));
  }
  ranks_ = std::make_unique<Ranks>(size, options);
}

World::~World() = default;

int World::size() const noexcept { return static_cast<int>(ranks_->all.size()); }
Group World::operator[](int rank) const { return ranks_->at(rank).world; }
Engine& World::engine(int rank) const { return ranks_->at(rank).engine; }
void World::run(const std::function<net::awaitable<void>(Group)>& body) { ranks_->run(body); }
void World::kill(int rank) { ranks_->kill(ranks_->at(rank)); }
void World::freeze(int rank) { ranks_->freeze(ranks_->at(rank)); }
void World::thaw(int rank) { ranks_->thaw(ranks_->at(rank)); }

}  // namespace tutti::testing
