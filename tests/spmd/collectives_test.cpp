// Every collective against the reference. Each rank's output lies between guard bytes.

#include <numeric>

#include "core/util/text.hpp"
#include "support/reference.hpp"
#include "support/spmd.hpp"

namespace test {
namespace {

using tutti::Buffer;
using Counts = std::vector<std::size_t>;

enum class Collective : std::uint8_t {
  all_reduce,
  reduce,
  reduce_scatter,
  broadcast,
  all_gather,
  gather,
  scatter,
  all_to_all
};
using enum Collective;

constexpr std::size_t arena_size = std::size_t{4} << 20U;
constexpr std::byte guard{0x33};

struct Case {
  Collective collective;
  DataType type;
  std::size_t count;
  bool in_place;
  Op op = Op::max;  ///< Only picks the operands, where nothing is reduced.
  bool varied = false;
};

/// Blocks in a buffer. With `varied`, they differ in size, and lie in reverse order with gaps.
struct Blocks {
  Blocks(const Case& test, int size, int skew)
      : counts(static_cast<std::size_t>(size), test.count), offsets(counts.size()) {
    for (std::size_t i = 0; i < counts.size(); ++i) {
      const std::size_t rank = test.varied ? counts.size() - 1 - i : i;
      if (test.varied)
        counts[rank] = test.count * ((rank + static_cast<std::size_t>(skew)) % 3) / 2;
      offsets[rank] = total + (test.varied ? 3 : 0);
      total = offsets[rank] + counts[rank];
    }
  }
  [[nodiscard]] tutti::Layout layout() const { return {counts, offsets}; }
  [[nodiscard]] std::size_t count(int rank) const {
    return counts.at(static_cast<std::size_t>(rank));
  }
  [[nodiscard]] std::size_t offset(int rank) const {
    return offsets.at(static_cast<std::size_t>(rank));
  }

  Counts counts;
  Counts offsets;
  std::size_t total = 0;
};

class Trial {
 public:
  Trial(const Rank& r, const Block& arena, const Case& test, int root)
      : r_(r), arena_(arena), test_(test), root_(root), blocks_(blocks_of(r.rank)) {
    const bool splits_in = is(reduce_scatter) || is(scatter) || is(all_to_all);
    const bool splits_out = is(all_gather) || is(gather) || is(all_to_all);
    const std::size_t own = splits_in || splits_out ? blocks_.count(r.rank) : test.count;
    in_count_ = splits_in ? blocks_.total : own;
    out_count_ = splits_out ? blocks_.total : own;
    if (!test.in_place && !is(broadcast)) {
      out_at_ = in_at_ + in_count_ + 5;
    } else if (splits_in != splits_out) {
      (splits_in ? out_at_ : in_at_) += blocks_.offset(r.rank);
    }
    before_.assign((std::max(in_at_ + in_count_, out_at_ + out_count_) + 5) * size_of(test.type),
                   guard);
    const Bytes input =
        encode(test.type, in_count_, [&](std::size_t i) { return given(r.rank, i); });
    std::ranges::copy(input, &before_[in_at_ * size_of(test.type)]);
    REQUIRE(before_.size() <= arena.size());
    arena.write(before_);
  }

  [[nodiscard]] tutti::Work start() const {
    const tutti::Group& g = r_.world;
    const bool at_root = r_.rank == root_;
    const Buffer in =
        is(scatter) && !at_root ? Buffer() : arena_.buffer(test_.type, in_at_, in_count_);
    const Buffer out = gets_result() ? arena_.buffer(test_.type, out_at_, out_count_) : Buffer();
    const tutti::Layout layout = blocks_.layout();
    const tutti::Options reducing{.op = test_.op};
    const bool v = test_.varied;
    switch (test_.collective) {
      case all_reduce:
        return test_.in_place ? g.all_reduce(out, reducing) : g.all_reduce(in, out, reducing);
      case reduce: return g.reduce(in, out, root_, reducing);
      case reduce_scatter:
        return v ? g.reduce_scatter_v(in, layout, out, reducing)
                 : g.reduce_scatter(in, out, reducing);
      case broadcast: return g.broadcast(out, root_);
      case all_gather: return v ? g.all_gather_v(in, out, layout) : g.all_gather(in, out);
      case gather: return v ? g.gather_v(in, out, layout, root_) : g.gather(in, out, root_);
      case scatter: return v ? g.scatter_v(in, layout, out, root_) : g.scatter(in, out, root_);
      case all_to_all: break;
    }
    return v ? g.all_to_all_v(in, layout, out, layout) : g.all_to_all(in, out);
  }

  void check() {
    after_.resize(before_.size());
    arena_.read(after_);
    const std::size_t own = blocks_.offset(r_.rank);
    const auto total = [&](std::size_t i) { return reduced(test_.type, test_.op, r_.size, i); };
    if (is(all_reduce) || (is(reduce) && gets_result())) expect(0, out_count_, total);
    if (is(reduce_scatter)) expect(0, out_count_, [&](std::size_t i) { return total(own + i); });
    if (is(broadcast)) expect(0, out_count_, [&](std::size_t i) { return given(root_, i); });
    if (is(scatter)) expect(0, out_count_, [&](std::size_t i) { return given(root_, own + i); });
    for (int peer = 0;
         peer < r_.size && (is(all_gather) || is(all_to_all) || (is(gather) && gets_result()));
         ++peer) {
      const std::size_t from = is(all_to_all) ? blocks_of(peer).offset(r_.rank) : 0;
      expect(blocks_.offset(peer), blocks_.count(peer),
             [&](std::size_t i) { return given(peer, from + i); });
    }
    const bool nothing_else_changed = after_ == before_;
    CHECK_MESSAGE(nothing_else_changed, name());
  }

 private:
  [[nodiscard]] bool is(Collective collective) const { return test_.collective == collective; }
  [[nodiscard]] bool gets_result() const { return r_.rank == root_ || !(is(reduce) || is(gather)); }
  [[nodiscard]] double given(int rank, std::size_t i) const {
    return operand(test_.type, test_.op, rank, i);
  }
  [[nodiscard]] Blocks blocks_of(int rank) const {
    return {test_, r_.size, is(all_to_all) ? rank + root_ : root_};
  }
  [[nodiscard]] std::string name() const {
    return tutti::core::format("collective {}{} of {} {}, {}{}, root {}",
                               static_cast<int>(test_.collective), test_.varied ? " (v)" : "",
                               test_.count, test_.type, test_.op,
                               test_.in_place ? ", in place" : "", root_);
  }

  /// Checks part of the output, and then puts back what was there before.
  void expect(std::size_t offset, std::size_t count, const Values& values) {
    // NCCL scales each operand of an average, and rounds each partial sum.
    const int roundings = r_.gpu == nullptr ? 1 : 3 * r_.size;
    const std::string wrong =
        compare(test_.type, test_.op, roundings, after_, out_at_ + offset, count, values);
    CHECK_MESSAGE(wrong.empty(), name(), ": ", wrong);
    const std::size_t start = (out_at_ + offset) * size_of(test_.type);
    std::copy_n(&before_[start], count * size_of(test_.type), &after_[start]);
  }

  const Rank& r_;
  const Block& arena_;
  Case test_;
  int root_;
  Blocks blocks_;
  std::size_t in_at_ = 3;
  std::size_t out_at_ = 3;
  std::size_t in_count_ = 0;
  std::size_t out_count_ = 0;
  Bytes before_;
  Bytes after_;
};

/// Runs each case in place and out of place, moving the root on as it goes.
Task run_cases(const Rank& r, std::vector<Case> cases) {
  const Block arena(r.gpu, arena_size);
  int turn = 0;
  for (Case test : cases) {
    for (int in_place = 0; in_place < 2; ++in_place) {
      test.in_place = in_place != 0;
      Trial trial(r, arena, test, (turn + in_place) % r.size);
      co_await trial.start();
      trial.check();
    }
    ++turn;
  }
}

/// The plain forms of all collectives, and the `_v` forms of those that have one.
void add_all_forms(std::vector<Case>& cases, DataType type, std::size_t count) {
  for (const Collective each :
       {all_reduce, reduce, reduce_scatter, broadcast, all_gather, gather, scatter, all_to_all}) {
    const Op op = each <= reduce_scatter ? Op::sum : Op::max;
    cases.push_back({each, type, count, false, op});
    if (each != all_reduce && each != reduce && each != broadcast)
      cases.push_back({each, type, count, false, op, true});
  }
}

}  // namespace

TEST_SUITE("conformance") {
  TEST_CASE("every reduction of every type") {
    conformance([](Rank& r) {
      std::vector<Case> cases;
      for (const DataType type : all_types) {
        for (const Op op : all_ops) {
          for (const Collective each : {all_reduce, reduce, reduce_scatter})
            cases.push_back({each, type, 67, false, op});
          cases.push_back({reduce_scatter, type, 67, false, op, true});
        }
      }
      return run_cases(r, cases);
    });
  }

  TEST_CASE("every collective on every type") {
    conformance([](Rank& r) {
      std::vector<Case> cases;
      for (const DataType type : all_types) add_all_forms(cases, type, 13);
      return run_cases(r, cases);
    });
  }

  TEST_CASE("every collective at odd sizes, from empty to many rounds") {
    conformance([](Rank& r) {
      std::vector<Case> cases;
      for (const std::size_t count : {0U, 1U, 1023U, 16411U})
        add_all_forms(cases, DataType::float32, count);
      add_all_forms(cases, DataType::int64, 33331);
      cases.push_back({all_reduce, DataType::float16, 700001, false, Op::avg});
      cases.push_back({reduce, DataType::int32, 400009, false, Op::min});
      return run_cases(r, cases);
    });
  }

  TEST_CASE("every collective on more ranks than a round of each algorithm needs") {
    spmd(On::host, {8, 11}, [](Rank& r) {
      std::vector<Case> cases;
      for (const std::size_t count : {5U, 40009U}) add_all_forms(cases, DataType::int32, count);
      return run_cases(r, cases);
    });
  }
}

}  // namespace test
