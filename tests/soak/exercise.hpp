#pragma once

#include <tutti/tutti.hpp>

#include <deque>
#include <functional>
#include <vector>

#include "bench/operation.hpp"
#include "soak/board.hpp"
#include "support/memory.hpp"

namespace soak {

/// Makes operations, and checks the promises about each: that it ends once and in time, that a
/// success has the right data, and that nothing is written after the end.
class Exercise {
 public:
  static constexpr std::size_t lanes = 3;
  /// Of an operation that nothing should hold up.
  static constexpr auto patience = std::chrono::seconds(30);

  Exercise(Board& board, test::Gpu* gpu);

  /// A few random operations at once. It throws the first error, once all have ended.
  asio::awaitable<void> step(tutti::Group group, Random& random);
  /// One of the calls that `tutti-bench` lacks: scans, bit ops, tags and resizable outputs.
  asio::awaitable<void> step_with_other_call(tutti::Group group, Random& random);
  /// Moves the lanes into symmetric memory of `group`.
  asio::awaitable<void> use_symmetric_memory(tutti::Group group);
  /// That group has been recovered, so nothing may write to the memory any more.
  void seal_symmetric_memory();
  /// Of `count` floats, in the first lane.
  tutti::Work start_sum(const tutti::Group& group, std::size_t count, tutti::Timeout timeout);
  /// Awaits and checks the work in that lane, and returns its error.
  asio::awaitable<tutti::Error> finish(const tutti::Work& work, std::size_t lane = 0);
  /// The work in the first lane has been dropped.
  void note_dropped();
  /// That no buffer has changed since its work ended.
  void check_untouched();
  void check_time(const char* what, tutti::core::TimePoint began, tutti::core::Duration limit);

  bool is_on_time = true;  ///< False for a rank that is stopped or blocked on purpose.

 private:
  struct Lane {
    explicit Lane(test::Gpu* gpu);

    test::Block in;
    test::Block out;
    bench::Operation operation;
    unsigned seed = 0;
    /// Takes the output. If it is not set, `operation` says what is right.
    std::function<std::uint64_t(const test::Bytes&)> count_wrong;
    tutti::core::TimePoint began;
    tutti::core::Duration timeout{};
    std::shared_ptr<int> ends = std::make_shared<int>(0);
    std::size_t sealed_bytes = 0;
  };

  tutti::Work start(const tutti::Group& group, Lane& lane, tutti::Timeout timeout, bool as_batch);
  static void note_start(Lane& lane, const tutti::Work& work);
  tutti::Work start_reduction(const tutti::Group& group, Lane& lane, Random& random);
  tutti::Work start_resizing(const tutti::Group& group, Lane& lane, Random& random);
  /// Symmetric memory may hold anything from its group's failure until the recovery.
  [[nodiscard]] bool may_be_spoilt() const { return !!symmetric_group_.error(); }
  void seal(Lane& lane);
  void check_untouched(Lane& lane);

  Board& board_;
  test::Gpu* gpu_;
  std::deque<Lane> lanes_;
  std::vector<std::size_t> counts_;  ///< From a resizable output.
  tutti::Group symmetric_group_;
  tutti::Buffer symmetric_memory_;
  tutti::Buffer sealed_memory_;  ///< The symmetric memory of the group before.
};

}  // namespace soak
