// A program of its own, because it replaces the allocator's entry points.

#include <array>
#include <atomic>
#include <cstdlib>
#include <new>

#include "support/spmd.hpp"

namespace {

thread_local long allocations = 0;

void* counted(void* memory) {
  if (!test::FakeDriver::inside_call()) ++allocations;
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name,bugprone-reserved-identifier,readability-identifier-naming)
extern "C" void* __libc_memalign(std::size_t alignment, std::size_t size);
// Asio's handler memory comes from here.
extern "C" void* aligned_alloc(std::size_t alignment, std::size_t size) noexcept {
  ++allocations;
  return __libc_memalign(alignment, size);
}
void* operator new(std::size_t size) { return counted(std::malloc(size)); }
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*size*/) noexcept { std::free(memory); }
// NOLINTEND(readability-inconsistent-declaration-parameter-name,bugprone-reserved-identifier,readability-identifier-naming)

namespace test {

TEST_CASE("operations allocate nothing in steady state") {
  spmd(On::both, {1, 3}, [](Rank& r) -> Task {
    const auto size = static_cast<std::size_t>(r.size);
    const Ints small = r.ints(8, 0);
    const Ints large = r.ints(100000 * size, 0);
    const Ints out = r.ints(100000 * size, 0);
    const auto owner = std::make_shared<int>();
    const std::vector<std::size_t> counts(size, 8);
    const tutti::Options on{.on = r.gpu != nullptr ? r.gpu->make_stream() : tutti::Stream(),
                            .label = "longer than a small string"};
    constexpr int rounds = 200;

    std::array<int, 2> allocating_rounds{};
    for (int& count : allocating_rounds) {
      for (int i = 0; i < rounds; ++i) {
        const long before = allocations;
        co_await r.world.all_reduce(small, on);
        co_await r.world.all_reduce(small.part(0, 8).owned_by(owner));
        co_await r.world.all_gather_v(small, out, {counts});
        co_await r.world.all_to_all(large, out);
        co_await r.world.batch().send(large, r.next()).recv(out, r.previous()).start();
        const tutti::Work named = r.world.all_reduce(large);
        r.world.broadcast(small, 0).detach();
        co_await named.wait();
        co_await r.world.flush();
        co_await r.world.barrier();
        if (allocations != before) ++count;
      }
    }
    const auto [warm_up, steady] = allocating_rounds;
    CHECK(warm_up > 0);
    // A pool grows in the round in which timing first puts more in flight, by a burst of any size.
    // So this counts rounds: an allocation in the path of an operation comes back again and again.
    CHECK(steady < rounds / 10);
  });
}

}  // namespace test
