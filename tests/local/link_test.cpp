// Both ends of a shared-memory link, played by one thread.

#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <numeric>
#include <random>

#include "control/shm_policy.hpp"
#include "executor/loop_thread.hpp"
#include "host/transport/link.hpp"
#include "support/checks.hpp"

namespace test {
namespace {

namespace os = tutti::os;
using tutti::host::FrameHeader;
using tutti::host::IoStatus;

constexpr std::size_t size = tutti::control::min_shared_bytes;

struct Pair {
  Pair() {
    const os::UniqueFd listener = os::listen_on(os::Endpoint::local(0));
    writer = make(os::connect_to(os::local_endpoint(listener)), true);
    reader = make(os::accept_from(listener), false);
  }
  std::unique_ptr<tutti::host::Link> make(os::UniqueFd socket, bool lower) {
    REQUIRE(socket);
    return tutti::host::make_shm_link(*loop.reactor(), std::move(socket), {memory, size, size},
                                      lower, [this] { ++wakes; });
  }

  std::atomic<int> wakes = 0;
  tutti::executor::LoopThread loop{"test"};
  os::UniqueFd memory = os::reserve_shared_memory(size);
  std::unique_ptr<tutti::host::Link> writer;
  std::unique_ptr<tutti::host::Link> reader;
};

}  // namespace

TEST_SUITE("local") {
  TEST_CASE_FIXTURE(Pair, "frames of any size pass the smallest ring whole and in order") {
    std::mt19937 random(3);  // NOLINT(bugprone-random-generator-seed): so that a failure repeats
    std::vector<std::byte> source(2 * tutti::host::max_payload);
    for (std::byte& each : source) each = static_cast<std::byte>(random());
    std::vector<std::byte> target(tutti::host::max_payload);
    FrameHeader out;
    FrameHeader in;
    bool reading = false;
    int wrong = 0;
    for (std::uint64_t expected = 0; expected < 3000;) {
      for (auto n = random() % 40; n != 0; --n) {
        if (writer->write(out, &source[out.number]) != IoStatus::done) continue;
        out = {.length = static_cast<std::uint32_t>(random() % ((1U << (random() % 19)) + 1)),
               .number = out.number + 1};
      }
      for (auto n = random() % 40; n != 0; --n) {
        reading = reading || reader->read_header(in) == IoStatus::done;
        if (!reading || reader->read_payload(target.data()) != IoStatus::done) continue;
        reading = false;
        const bool same = std::equal(target.data(), target.data() + in.length, &source[in.number]);
        wrong += same && in.number == expected ? 0 : 1;
        ++expected;
      }
    }
    CHECK(wrong == 0);
  }

  TEST_CASE_FIXTURE(Pair, "an end that sleeps is woken by a frame, by room, and by a hang-up") {
    FrameHeader header;
    REQUIRE(reader->await(true, false));
    while (writer->write({}, nullptr) == IoStatus::done) {
    }
    CHECK(eventually([&] { return wakes == 1; }));
    CHECK(!reader->await(true, false));

    REQUIRE(writer->await(false, true));
    REQUIRE(reader->read_header(header) == IoStatus::done);
    REQUIRE(reader->read_payload(nullptr) == IoStatus::done);
    CHECK(eventually([&] { return wakes == 2; }));

    writer.reset();
    CHECK(!reader->await(true, false));
    int left = 0;
    for (; reader->read_header(header) == IoStatus::done; ++left) reader->read_payload(nullptr);
    CHECK(left > 0);
    CHECK(reader->read_header(header) == IoStatus::broken);
  }

  TEST_CASE_FIXTURE(Pair, "a pull is not trusted once its owner has recalled the buffer") {
    std::array<int, 1000> lent{};
    std::array<int, 1000> got{};
    std::iota(lent.begin(), lent.end(), 1);
    const auto remote_read = [&](std::uint64_t offer) {
      return reader->remote_read(offer, reinterpret_cast<tutti::host::Address>(lent.data()),
                                 as_writable_bytes(std::span(got)));
    };
    if (!remote_read(1) && !writer->allows_remote_read()) {
      MESSAGE("skipped: this kernel forbids process_vm_readv");
      return;
    }
    CHECK(got == lent);
    writer->revoke(2);
    CHECK(!remote_read(1));
    CHECK(!remote_read(2));
    CHECK(remote_read(3));
    CHECK(writer->allows_remote_read());
  }

  TEST_CASE_FIXTURE(Pair, "the two ends know whether they last ran on the same processor") {
    CHECK(!writer->shares_cpu(0));
    CHECK(reader->shares_cpu(0));
    CHECK(writer->shares_cpu(0));
    CHECK(!reader->shares_cpu(5));
    CHECK(!writer->shares_cpu(0));
    CHECK(writer->shares_cpu(5));
  }

  TEST_CASE("memory that could shrink under its mapping is refused") {
    const auto unsealed = os::UniqueFd::from([] { return ::memfd_create("test", MFD_CLOEXEC); });
    REQUIRE(::ftruncate(unsealed.get(), size) == 0);
    CHECK(!os::SharedMemory(unsealed, size, size));
    const os::UniqueFd sealed = os::reserve_shared_memory(size);
    CHECK(::ftruncate(sealed.get(), 0) != 0);
    CHECK(os::SharedMemory(sealed, size, size));
    CHECK(!os::SharedMemory(sealed, 2 * size, 4 * size));
  }
}

}  // namespace test
