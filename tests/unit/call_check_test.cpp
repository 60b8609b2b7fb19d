#include <deque>
#include <numeric>
#include <random>

#include "core/call_check.hpp"
#include "core/group_state.hpp"
#include "core/rank_set.hpp"
#include "support/checks.hpp"

namespace test {
namespace {

namespace core = tutti::core;

/// A group's checks, with their notes in one queue.
class Checkers {
 public:
  explicit Checkers(int size) {
    for (int rank = 0; rank < size; ++rank) {
      core::GroupInfo& info = infos_.emplace_back();
      info.rank = rank;
      info.members.resize(static_cast<std::size_t>(size));
      std::iota(info.members.begin(), info.members.end(), 0);
      info.process_names =
          std::make_shared<std::vector<std::string>>(info.members.size(), "a rank");
      checks_.emplace_back(info);
    }
  }

  core::CallCheck& operator[](int rank) { return checks_.at(static_cast<std::size_t>(rank)); }

  void call(int rank, std::uint64_t number, std::size_t count, bool confirmed = true) {
    core::WorkState work;
    work.calls.push_back({.in = {nullptr, count, count}, .number = number});
    (*this)[rank].add(work);
    if (confirmed) (*this)[rank].confirm();
  }
  void flush(int rank, bool urgent = false) { note((*this)[rank].flush(sender(rank), urgent)); }
  void deliver() {
    for (; !notes.empty(); notes.pop_front()) {
      const auto& [from, to, words] = notes.front();
      note((*this)[to].receive(from, words, sender(to)));
    }
  }

  std::deque<std::tuple<int, int, core::CheckNote>> notes;
  core::Fault fault;

 private:
  core::CallCheck::Send sender(int from) {
    return
        [this, from](int to, const core::CheckNote& words) { notes.emplace_back(from, to, words); };
  }
  void note(core::Fault found) {
    if (!fault) fault = std::move(found);
  }

  std::deque<core::GroupInfo> infos_;
  std::deque<core::CallCheck> checks_;
};

}  // namespace

TEST_SUITE("unit") {
  TEST_CASE("ranks agree on their calls up to the first that differs, at any pace") {
    constexpr std::uint64_t calls = 30;
    for (unsigned seed = 0; seed < 100; ++seed) {
      std::mt19937 random(seed);
      const int size = 2 + static_cast<int>(seed % 25);
      const int odd = seed % 2 == 0 ? static_cast<int>(random() % static_cast<unsigned>(size)) : -1;
      Checkers checkers(size);
      for (std::uint64_t left = calls * static_cast<unsigned>(size); left != 0;) {
        const int rank = static_cast<int>(random() % static_cast<unsigned>(size));
        const std::uint64_t number = checkers[rank].added() + 1;
        if (number > calls) continue;
        --left;
        checkers.call(rank, number, rank == odd && number == 20 ? 998 : 1000);
        if (random() % 4 == 0) checkers.flush(rank);
        if (random() % 8 == 0) checkers.deliver();
      }
      checkers.flush(size - 1, true);
      checkers.deliver();
      REQUIRE(static_cast<bool>(checkers.fault) == (odd >= 0));
      for (int rank = 0; rank < size; ++rank) {
        CHECK((odd < 0 ? checkers[rank].agreed() == calls : checkers[rank].agreed() < 20));
      }
      if (odd < 0) continue;
      CHECK_HAS(checkers.fault->text, "all_reduce #20 (998 uint8, sum)");
      CHECK(std::ranges::count(checkers.fault->culprits, odd) == 1);
    }
  }

  TEST_CASE(
      "a refused call is not compared, lost notes are sent again, and quiet ranks send none") {
    Checkers checkers(2);
    checkers.call(1, 1, 5, false);
    checkers.flush(1);
    checkers[1].drop_unconfirmed();
    for (const int rank : {0, 1}) checkers.call(rank, 2, 7);
    checkers.flush(1);
    checkers.notes.clear();
    checkers[1].start_over();
    checkers.flush(1);
    checkers.deliver();
    CHECK(!checkers.fault);
    CHECK(checkers[1].agreed() == 1);
    for (const int rank : {0, 1}) checkers.flush(rank);
    CHECK(checkers.notes.empty());
  }

  TEST_CASE("a set of ranks behaves as a set") {
    std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
    for (int trial = 0; trial < 200; ++trial) {
      std::array<std::vector<int>, 2> lists;
      std::vector<int> both;
      std::vector<int> first_only;
      for (int rank = 0; rank < 30; ++rank) {
        const auto in = random() % 4;
        if (in % 2 == 1) lists[0].push_back(rank);
        if (in >= 2) lists[1].push_back(rank);
        if (in != 0) both.push_back(rank);
        if (in == 1) first_only.push_back(rank);
      }
      core::RankSet set(lists[0]);
      CHECK(set.without(core::RankSet(lists[1])).ranks() == first_only);
      set.insert(core::RankSet(lists[1]));
      CHECK((set == core::RankSet(both) && set.is_sound() && set.size() == std::ssize(both)));
      CHECK(set.contains(7) == std::ranges::binary_search(both, 7));
    }
  }
}

}  // namespace test
