#include "batcher.hpp"

#include <algorithm>
#include <array>
#include <sstream>
#include <stdexcept>
#include <utility>

#include "train/dataset.hpp"

namespace service {
namespace {

using namespace std::chrono_literals;
using train::classes;
using train::pixels;

Reply prediction(std::span<const float> scores) {
  static constexpr std::array<const char*, classes> names{
      "T-shirt/top", "Trouser", "Pullover", "Dress", "Coat",
      "Sandal",      "Shirt",   "Sneaker",  "Bag",   "Ankle boot"};
  const auto best = static_cast<std::size_t>(std::ranges::max_element(scores) - scores.begin());
  std::ostringstream json;
  json << R"({"class": )" << best << R"(, "name": ")" << names.at(best) << R"(", "scores": [)";
  for (std::size_t i = 0; i < scores.size(); ++i) json << (i == 0 ? "" : ", ") << scores[i];
  json << "]}\n";
  return {200, json.str()};
}

}  // namespace

Batcher::Batcher(const asio::any_io_executor& executor, Shard shard, std::size_t most_rows)
    : shard_(std::move(shard)), most_rows_(most_rows), bell_(executor) {}

void Batcher::submit(std::string image, Respond respond) {
  if (stopping_) return refuse(respond, "the service is stopping");
  if (queue_.size() == most_queued) return refuse(respond, "the queue is full");
  queue_.push_back({std::move(image), std::move(respond)});
  bell_.cancel();
}

void Batcher::stop() {
  stopping_ = true;
  bell_.cancel();
}

void Batcher::refuse(const Respond& respond, std::string_view why) {
  ++refused_;
  respond(error_reply(503, why));
}

// A batch is whatever has come while the last one ran, so a lone request waits for nothing.
asio::awaitable<void> Batcher::await_batch(tutti::Group world) {
  images_.clear();
  for (;;) {
    if (const tutti::Error failure = world.error()) throw tutti::Error(failure);
    if (world.replacements_waiting() != 0 && !stopping_) co_return images_.push_back(regroup);
    if (!queue_.empty()) break;
    if (stopping_) co_return images_.push_back(halt);
    bell_.expires_after(250ms);
    co_await bell_.async_wait(asio::as_tuple(asio::deferred));
  }
  for (; !queue_.empty() && in_flight_.size() < most_rows_; queue_.pop_front()) {
    images_.insert(images_.end(), queue_.front().image.begin(), queue_.front().image.end());
    in_flight_.push_back(std::move(queue_.front().respond));
  }
}

asio::awaitable<void> Batcher::run_batch(tutti::Group world) {
  const std::size_t rows = images_.size() / pixels;
  if (rows > most_rows_) throw std::runtime_error("the ranks differ in --batch; give all the same");
  co_await compute_([&] { shard_.compute(images_); });
  const tutti::Buffer partial = shard_.partial(rows);
  co_await world.reduce(partial, partial, 0, {.after = shard_.stream(), .label = "shards"});
  if (world.rank() != 0) co_return;
  std::vector<float> scores;
  co_await compute_([&] { scores = shard_.finish(rows); });
  for (std::size_t row = 0; row < rows; ++row) {
    in_flight_[row](prediction(std::span(scores).subspan(row * classes, classes)));
  }
  in_flight_.clear();
  ++batches_;
  answered_ += rows;
}

asio::awaitable<bool> Batcher::serve(tutti::Group world) {
  ranks_ = world.size();
  co_await compute_([&] { shard_.cut(world.rank(), world.size()); });
  try {
    for (;;) {
      if (world.rank() == 0) co_await await_batch(world);
      // The next request may be days away. A rank that dies or freezes ends this wait all the same.
      const tutti::Timeout patience = world.rank() == 0 ? tutti::Timeout() : tutti::no_deadline;
      co_await world.broadcast(tutti::resizable(images_), 0,
                               {.timeout = patience, .label = "images"});
      if (images_.size() == 1) co_return images_.front() == regroup;
      co_await run_batch(world);
    }
  } catch (const tutti::Error& error) {
    for (const Respond& respond : std::exchange(in_flight_, {})) refuse(respond, error.what());
    throw;
  }
}

std::string Batcher::metrics() const {
  std::ostringstream out;
  const auto add = [&](const char* name, const char* type, auto value) {
    out << "# TYPE " << name << ' ' << type << '\n' << name << ' ' << value << '\n';
  };
  add("service_answered_total", "counter", answered_);
  add("service_refused_total", "counter", refused_);
  add("service_batches_total", "counter", batches_);
  add("service_waiting", "gauge", queue_.size() + in_flight_.size());
  add("service_ranks", "gauge", ranks_);
  return out.str();
}

}  // namespace service
