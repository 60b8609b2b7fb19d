#pragma once

#include <tutti/tutti.hpp>

#include <deque>
#include <vector>

#include "http.hpp"
#include "shard.hpp"
#include "train/worker.hpp"

namespace service {

/// Makes all the collectives, in one coroutine. A request only puts its image in a queue, so no
/// client can cancel a collective, or change their order. For one thread.
class Batcher {
 public:
  static constexpr std::size_t most_queued = 4096;

  Batcher(const asio::any_io_executor& executor, Shard shard, std::size_t most_rows);

  /// On rank 0.
  void submit(std::string image, Respond respond);
  /// Rank 0 answers what is queued, and then tells the others to stop.
  void stop();
  [[nodiscard]] bool stopping() const { return stopping_; }

  /// Returns false when told to stop, and true when all ranks should call `recover`. If it throws,
  /// the batch in flight has had its 503.
  asio::awaitable<bool> serve(tutti::Group world);

  /// In Prometheus's text format.
  [[nodiscard]] std::string metrics() const;

 private:
  struct Ticket {
    std::string image;
    Respond respond;
  };
  // Rank 0 broadcasts a batch of images, or one of these bytes alone.
  static constexpr std::uint8_t halt = 0;
  static constexpr std::uint8_t regroup = 1;

  /// Leaves the next broadcast in `images_`.
  asio::awaitable<void> await_batch(tutti::Group world);
  asio::awaitable<void> run_batch(tutti::Group world);
  void refuse(const Respond& respond, std::string_view why);

  Shard shard_;
  std::size_t most_rows_;
  train::Worker compute_;
  asio::steady_timer bell_;
  std::deque<Ticket> queue_;
  std::vector<Respond> in_flight_;
  std::vector<std::uint8_t> images_;
  bool stopping_ = false;
  int ranks_ = 0;
  std::uint64_t batches_ = 0;
  std::uint64_t answered_ = 0;
  std::uint64_t refused_ = 0;
};

}  // namespace service
