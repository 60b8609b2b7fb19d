// What holds a rank up for a while must not get it, or any other rank, taken for frozen.

#include "core/lock.hpp"
#include "lifecycle/engine_state.hpp"
#include "support/cluster.hpp"

namespace test {

TEST_SUITE("local") {
  TEST_CASE("heartbeats go on while a copy, a reduction or a dump holds the engine's lock") {
    Cluster cluster(3, false, {.liveness_timeout = 1s});
    cluster.join();
    cluster.warm_up();
    {
      const tutti::core::Lock lock(tutti::detail::Access::state_of(cluster[1].engine).runtime());
      std::this_thread::sleep_for(3s);
    }
    for (int rank = 0; rank < 3; ++rank) REQUIRE(!cluster[rank].world.error());
    cluster.warm_up();
  }
}

}  // namespace test
