#pragma once

#include <tutti/tutti.hpp>

#include <deque>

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
    tutti::core::TimePoint began;
    tutti::core::Duration timeout{};
    std::shared_ptr<int> ends = std::make_shared<int>(0);
    std::size_t sealed_bytes = 0;
  };

  tutti::Work start(const tutti::Group& group, Lane& lane, tutti::Timeout timeout, bool as_batch);
  void seal(Lane& lane);
  void check_untouched(Lane& lane);

  Board& board_;
  std::deque<Lane> lanes_;
};

}  // namespace soak
