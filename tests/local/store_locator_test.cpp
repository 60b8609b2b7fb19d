// The ways to find a store, other than a plain address.

#include <barrier>
#include <future>

#include "control/connection/handshake.hpp"
#include "control/rendezvous/store_advertisement.hpp"
#include "control/rendezvous/store_resolver.hpp"
#include "os/machine.hpp"
#include "support/cluster.hpp"
#include "support/fake_torch_store.hpp"
#include "support/folder.hpp"

namespace test {
namespace {

using Join = tutti::BasicWork<tutti::Group>;
using Variables = std::map<std::string, std::string>;

/// As if the process had these variables, and no others.
Join join_in(const tutti::Engine& engine, const Variables& variables) {
  const tutti::JoinOptions options{.timeout = generous};
  const auto read = [&](const char* name) {
    return variables.contains(name) ? variables.at(name).c_str() : nullptr;
  };
  return tutti::detail::Access::join(engine, options,
                                     tutti::control::find_launch_config(options, read), {});
}

void settle(Cluster& cluster, std::vector<Join>& joins) {
  for (const Join& join : joins) cluster[join.sync().rank()].world = join.sync();
  cluster.warm_up();
}

/// Ranks 1 and 2 come first, and find what an earlier attempt has left. Rank 0 is late.
void meet_after_a_restart(const std::function<Join(Cluster&, int rank, int attempt)>& join,
                          bool old_rank_0_lingers) {
  auto old = std::make_optional<Cluster>(3, false);
  Cluster fresh(3, false);
  std::vector<Join> joins;
  joins.reserve(3);
  for (int rank = 0; rank < 3; ++rank) joins.push_back(join(*old, rank, 0));
  settle(*old, joins);
  joins.clear();
  // In one process, only a rank 0 that has gone leaves the advertisement to another.
  if (!old_rank_0_lingers) old.reset();
  for (const int rank : {1, 2}) joins.push_back(join(fresh, rank, rank));
  std::this_thread::sleep_for(300ms);
  CHECK(!joins.front().done());
  old.reset();
  joins.push_back(join(fresh, 0, 7));
  settle(fresh, joins);
}

}  // namespace

TEST_SUITE("local") {
  TEST_CASE(
      "ranks meet through torchrun's store, after a restart that each has counted its own way") {
    for (const bool lingers : {false, true}) {
      FakeTorchStore agent;
      meet_after_a_restart(
          [&](Cluster& cluster, int rank, int attempt) {
            return join_in(cluster[rank].engine,
                           {{"RANK", std::to_string(rank)},
                            {"WORLD_SIZE", "3"},
                            {"LOCAL_WORLD_SIZE", "3"},
                            {"MASTER_ADDR", "localhost"},
                            {"MASTER_PORT", std::to_string(agent.port())},
                            {"TORCHELASTIC_RESTART_COUNT", std::to_string(attempt)},
                            {"TORCHELASTIC_USE_AGENT_STORE", "True"}});
          },
          lingers);
      CHECK(agent.gets >= 4);
    }
  }

  TEST_CASE("ranks meet through a file, and one that is left over does no harm") {
    const Folder folder;
    meet_after_a_restart(
        [&](Cluster& cluster, int rank, int /*attempt*/) {
          return join_in(cluster[rank].engine,
                         {{"RANK", std::to_string(rank)},
                          {"WORLD_SIZE", "3"},
                          {"TUTTI_INTERFACE", "lo"},
                          {"TUTTI_ADDRESS", "file://" + folder.path() + "/job"}});
        },
        false);
  }

  TEST_CASE("a stale posting leads into no other job, and nobody's file is overwritten") {
    const Folder folder;
    const std::string file = folder.path() + "/job";
    const auto join = [](Cluster& cluster, int rank, const std::string& path) {
      return join_in(cluster[rank].engine, {{"RANK", std::to_string(rank)},
                                            {"WORLD_SIZE", "2"},
                                            {"TUTTI_INTERFACE", "lo"},
                                            {"TUTTI_ADDRESS", "file://" + path}});
    };
    Cluster other(2, false);
    Cluster cluster(2, false);
    const Join others_host = other.start_join(0);
    std::ofstream(file) << tutti::control::write_advertisement(
        {5, tutti::os::this_machine(), other.port().endpoint()});
    CHECK_ERROR(result(cluster.start_join_with(1, {.address = "file://" + file, .timeout = 3s})),
                Errc::timed_out, "belongs to another job");
    CHECK(!others_host.done());

    std::ofstream(file) << "tutti meeting 2\n";
    const auto place = tutti::control::LaunchConfig{
        .locator = {.kind = tutti::control::StoreLocator::Kind::file, .name = file}};
    CHECK_HAS(tutti::control::StoreResolver(place).look().problem, "from another tutti release");

    std::ofstream(file) << "my thesis";
    CHECK_ERROR(result(join(cluster, 0, file)), Errc::invalid_argument, "holds something else");
    CHECK(read_file(file) == "my thesis");
    CHECK_ERROR(result(join(cluster, 0, folder.path() + "/no/job")), Errc::io_error,
                "cannot write");
  }

  TEST_CASE("two Slurm steps whose ports collide each get their own") {
    const auto step = [](int id, int rank) {
      return Variables{
          {"SLURM_JOB_ID", std::to_string(::getpid())}, {"SLURM_STEP_ID", std::to_string(id)},
          {"SLURM_PROCID", std::to_string(rank)},       {"SLURM_STEP_NUM_TASKS", "2"},
          {"SLURM_STEP_TASKS_PER_NODE", "1(x2)"},       {"SLURM_STEP_NODELIST", "127.0.0.[1-2]"}};
    };
    const auto port_of = [&](int id) {
      const Variables variables = step(id, 0);
      const auto place = tutti::control::find_launch_config({}, [&](const char* name) {
        return variables.contains(name) ? variables.at(name).c_str() : nullptr;
      });
      return std::get<tutti::control::LaunchConfig>(place).locator.port;
    };
    int twin = 1;
    for (const auto port = port_of(0); port_of(twin) != port;) ++twin;
    Cluster first(2, false);
    Cluster second(2, false);
    std::vector<Join> firsts;
    std::vector<Join> seconds;
    firsts.push_back(join_in(first[0].engine, step(0, 0)));
    seconds.push_back(join_in(second[1].engine, step(twin, 1)));
    std::this_thread::sleep_for(200ms);
    CHECK(!firsts.front().done());
    seconds.push_back(join_in(second[0].engine, step(twin, 0)));
    settle(second, seconds);
    firsts.push_back(join_in(first[1].engine, step(0, 1)));
    settle(first, firsts);
  }

  TEST_CASE("ranks meet through the user's all-gather, which runs on the caller's thread") {
    Cluster cluster(3, false);
    std::barrier everyone(3);
    std::array<std::span<const std::byte>, 3> blocks;
    const auto join_all = [&](int skew) {
      const auto join = [&](int rank) {
        const auto gather = [&, caller = std::this_thread::get_id()](auto mine, auto all) {
          CHECK(std::this_thread::get_id() == caller);
          blocks.at(static_cast<std::size_t>((rank + skew) % 3)) = mine;
          everyone.arrive_and_wait();
          auto next = all.begin();
          for (const auto block : blocks) next = std::ranges::copy(block, next).out;
          everyone.arrive_and_wait();
        };
        return cluster.start_join_with(rank, {.timeout = generous, .all_gather = gather});
      };
      std::array futures{std::async(std::launch::async, join, 0),
                         std::async(std::launch::async, join, 1),
                         std::async(std::launch::async, join, 2)};
      std::vector<Join> joins;
      joins.reserve(futures.size());
      for (auto& future : futures) joins.push_back(future.get());
      return joins;
    };
    for (const Join& join : join_all(1)) {
      CHECK_ERROR(result(join), Errc::invalid_argument, "did not put the block of rank 0");
    }
    std::vector<Join> joins = join_all(0);
    settle(cluster, joins);

    const auto broken = [](std::span<const std::byte>, std::span<std::byte>) {
      throw std::runtime_error("no MPI");
    };
    CHECK_ERROR(result(cluster.start_join_with(0, {.all_gather = broken})), Errc::network_error,
                "failed: no MPI");
    CHECK_ERROR(result(cluster[0].engine.join({.all_gather = broken})), Errc::invalid_argument,
                "without rank and size");
  }

  TEST_CASE("a rank whose source of the peer table is gone or frozen gets it from the store") {
    using tutti::control::StoreMessage;
    for (const bool frozen : {false, true}) {
      Cluster cluster(2, false);
      const auto listener = tutti::os::listen_on(cluster.port().endpoint());
      auto source = tutti::os::listen_on(tutti::os::loopback);
      const tutti::control::PeerInfo first{
          .size = 2, .endpoint = tutti::os::local_endpoint(source), .liveness_ns = 1000000000};
      if (!frozen) source = {};
      const Join join = cluster.start_join(1);
      const Caller store = Caller::accept(listener);
      store.let_in();
      CHECK(store.receive<StoreMessage>().type == StoreMessage::Type::register_rank);
      store.send(StoreMessage{.type = StoreMessage::Type::redirect, .peer_table = {9, {first}}});
      CHECK(store.receive<StoreMessage>().type == StoreMessage::Type::look_up);
    }
  }

  TEST_CASE("NCCL is kept to loopback in a job on one machine") {
    Cluster cluster(2, true);
    cluster.join();
    CHECK((cluster[0].driver->on_loopback && cluster[1].driver->on_loopback));
    CHECK(cluster[0].driver->offered_key == 0);
  }

  TEST_CASE("otherwise it is offered a key, which all ranks must be able to take, or none") {
    Cluster cluster(2, true);
    bool encrypts = true;
    SUBCASE("all take it") {}
    SUBCASE("one cannot") { cluster[1].driver->has_tls = false; }
    SUBCASE("it is turned off") { encrypts = false; }
    std::vector<Join> joins;
    for (const int rank : {0, 1}) {
      const std::string address = cluster.port().address();
      const tutti::JoinOptions options{.rank = rank,
                                       .size = 2,
                                       .address = address,
                                       .device = Fakes::device(rank),
                                       .encrypt_data = encrypts};
      const auto on_many_machines = [](const char* name) {
        const std::string_view asked = name;
        if (asked == "WORLD_SIZE") return "16";
        return asked == "RANK" ? "0" : tutti::os::read_variable(name);
      };
      joins.push_back(tutti::detail::Access::join(
          cluster[rank].engine, options,
          tutti::control::find_launch_config(options, on_many_machines), {}));
    }
    for (const Join& join : joins) {
      const tutti::Error error = result(join) ? result(join) : join.sync().error();
      CHECK(contains(error.what(), "do not encrypt") == !cluster[1].driver->has_tls);
    }
    CHECK((cluster[0].driver->offered_key != 0) == encrypts);
    CHECK(cluster[0].driver->offered_key == cluster[1].driver->offered_key);
  }
}

}  // namespace test
