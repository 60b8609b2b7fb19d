#include <deque>
#include <numeric>
#include <random>

#include "core/group_state.hpp"
#include "core/signature_checker.hpp"
#include "core/util/rank_set.hpp"
#include "support/checks.hpp"

namespace test {
namespace {

namespace core = tutti::core;

using core::Kind;

/// A group's checks, with their notes in one pool from which they come in any order.
class Checkers {
 public:
  explicit Checkers(int size, unsigned seed = 0, bool strict = false) : random(seed) {
    for (int rank = 0; rank < size; ++rank) {
      core::GroupInfo& info = infos_.emplace_back();
      info.rank = rank;
      info.strict = strict;
      info.members.resize(static_cast<std::size_t>(size));
      std::iota(info.members.begin(), info.members.end(), 0);
      std::vector<std::string> names;
      names.reserve(info.members.size());
      for (const int member : info.members) names.push_back(core::format("rank {}", member));
      info.process_names = std::make_shared<std::vector<std::string>>(names);
      checks_.emplace_back(info);
    }
  }

  core::SignatureChecker& operator[](int rank) {
    return checks_.at(static_cast<std::size_t>(rank));
  }
  [[nodiscard]] bool has_passed(int rank) {
    return (*this)[rank].passed() == (*this)[rank].added();
  }

  void call(int rank, Kind kind, std::size_t count, int peer = 0, std::uint64_t number = 1) {
    core::WorkState work;
    work.calls.push_back({.kind = kind,
                          .peer = peer,
                          .in = {nullptr, count, count},
                          .out = {nullptr, count, count},
                          .number = number});
    submit(rank, work);
  }
  /// An all_to_all_v of blocks of 5, but `rank` gives `odd` to the next.
  void exchange(int rank, std::size_t odd) {
    core::WorkState work;
    work.blocks.assign(2 * checks_.size(), {0, 5});
    work.blocks[static_cast<std::size_t>(rank + 1) % checks_.size()].count = odd;
    core::Call& call = work.calls.emplace_back(core::Call{.kind = Kind::all_to_all_v, .number = 1});
    call.in.layout = 0;
    call.out.layout = checks_.size();
    submit(rank, work);
  }
  void submit(int rank, const core::WorkState& work) {
    (*this)[rank].add(work);
    (*this)[rank].confirm();
    note((*this)[rank].flush(sender(rank)));
  }
  void deliver(std::size_t most = SIZE_MAX) {
    for (; !notes.empty() && most != 0; --most) {
      std::swap(notes[random() % notes.size()], notes.back());
      const auto [from, to, words] = notes.back();
      notes.pop_back();
      note((*this)[to].receive(from, words, sender(to)));
    }
  }
  [[nodiscard]] std::string complaint() const { return fault ? fault->text : ""; }

  std::mt19937 random;
  std::vector<std::tuple<int, int, core::SignatureReport>> notes;
  core::MaybeError fault;

 private:
  core::SignatureChecker::Send sender(int from) {
    return [this, from](int to, const core::SignatureReport& words) {
      notes.emplace_back(from, to, words);
    };
  }
  void note(core::MaybeError found) {
    if (!fault) fault = std::move(found);
  }

  std::deque<core::GroupInfo> infos_;
  std::deque<core::SignatureChecker> checks_;
};

}  // namespace

TEST_SUITE("unit") {
  TEST_CASE("ranks agree on their calls up to the first that differs, at any pace") {
    constexpr std::uint64_t calls = 30;
    for (unsigned seed = 0; seed < 100; ++seed) {
      const int size = seed < 96 ? 2 + static_cast<int>(seed % 25) : 100;
      Checkers checkers(size, seed);
      const auto any_rank = [&] {
        return static_cast<int>(checkers.random() % static_cast<unsigned>(size));
      };
      const int odd = seed % 2 == 0 ? any_rank() : -1;
      for (std::uint64_t left = calls * static_cast<unsigned>(size); left != 0;) {
        const int rank = any_rank();
        const std::uint64_t number = checkers[rank].added() + 1;
        if (number > calls) continue;
        --left;
        checkers.call(rank, Kind::all_reduce, rank == odd && number == 20 ? 998 : 1000, 0, number);
        checkers.deliver(checkers.random() % 8);
      }
      checkers.deliver();
      REQUIRE(static_cast<bool>(checkers.fault) == (odd >= 0));
      for (int rank = 0; rank < size; ++rank)
        CHECK((odd < 0 ? checkers[rank].passed() == calls : checkers[rank].passed() < 20));
      if (odd < 0) continue;
      CHECK_HAS(checkers.complaint(), "all_reduce #20 (998 uint8, sum)");
      CHECK(std::ranges::count(checkers.fault->culprits, odd) == 1);
    }
  }

  TEST_CASE("an exchange in which one pair's counts differ passes on no rank") {
    for (const int size : {2, 3, 8, 9, 80}) {
      for (const std::size_t odd : {0U, 4U, 5U}) {
        Checkers checkers(size);
        for (int rank = 0; rank < size; ++rank) checkers.exchange(rank, rank == 1 ? odd : 5);
        checkers.deliver();
        for (int rank = 0; rank < size; ++rank) CHECK(checkers.has_passed(rank) == (odd == 5));
        if (odd == 5) continue;
        CHECK_HAS(
            checkers.complaint(),
            size > 8
                ? "a count that it does not take"
                : core::format("rank 1 gives {} elements in all_to_all_v #1 where rank {} takes 5",
                               odd, 2 % size));
      }
    }
  }

  TEST_CASE("a recv passes once its send is known to match, and so does a strict send") {
    for (const bool strict : {false, true}) {
      Checkers checkers(20, 0, strict);
      checkers.call(3, Kind::send, 1000, 17);
      checkers.call(17, Kind::recv, 1000, 3);
      CHECK(checkers.has_passed(3) == !strict);
      CHECK(!checkers.has_passed(17));
      checkers.deliver();
      CHECK((checkers.has_passed(3) && checkers.has_passed(17)));

      checkers.call(3, Kind::send, 998, 17);
      checkers.call(17, Kind::recv, 1000, 3);
      checkers.deliver();
      CHECK(checkers.has_passed(3) == !strict);
      CHECK(!checkers.has_passed(17));
      CHECK_HAS(checkers.complaint(),
                "rank 3 called send (998 uint8, tag 0) where rank 17 called recv");
    }
  }

  TEST_CASE("a message that changes places with an exchange is a mismatch") {
    Checkers checkers(2);
    checkers.call(0, Kind::send, 5, 1);
    for (const int rank : {0, 1}) checkers.call(rank, Kind::all_to_all, 5);
    checkers.call(1, Kind::recv, 5, 0);
    checkers.deliver();
    CHECK(!checkers.has_passed(1));
    CHECK_HAS(checkers.complaint(), "one before an all_to_all");
  }

  TEST_CASE("a call that is refused after all is not compared") {
    Checkers checkers(2);
    core::WorkState refused;
    refused.calls.resize(2);
    checkers[1].add(refused);
    checkers[1].drop_unconfirmed();
    for (const int rank : {0, 1}) checkers.call(rank, Kind::all_reduce, 7);
    checkers.deliver();
    CHECK(checkers.complaint().empty());
    CHECK((checkers[1].passed() == 1 && checkers[1].added() == 1));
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
      CHECK((set == core::RankSet(both) && set.is_valid() && set.size() == std::ssize(both)));
      CHECK(set.contains(7) == std::ranges::binary_search(both, 7));
    }
  }
}

}  // namespace test
