#include "trial.hpp"

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <stdexcept>
#include <string_view>

#include "../pattern.hpp"

namespace bench {

using namespace std::chrono_literals;

Request::Request(std::span<char* const> words) {
  barriers = !words.empty() && std::string_view(words[0]) == "--barriers";
  if (barriers) words = words.subspan(1);
  const std::string_view place = words.size() > 2 ? words[1] : "";
  if ((place != "in-place" && place != "out-of-place") || !kinds().contains(words[0])) {
    throw std::invalid_argument("give [--barriers] OPERATION in-place|out-of-place BYTES...");
  }
  kind = kinds().at(words[0]);
  in_place = kind == Kind::broadcast || (kind == Kind::all_reduce && place == "in-place");
  for (const char* size : words.subspan(2)) sizes.push_back(std::stoull(size));
}

Trial::Trial(const Request& request, std::size_t bytes, int rank, int size)
    : operation(Operation::of_floats(request.kind, bytes, rank, size)),
      in_(request.in_place ? 0 : operation.in_count()),
      out_(operation.out_count()),
      refilled_(request.kind == Kind::broadcast && rank == operation.root ? out_ : in_) {}

void Trial::reset() {
  length_ = 1;
  std::ranges::fill(out_, -1);
  fill_input(operation, 0, std::as_writable_bytes(std::span(in(), operation.in_count())));
}

bool Trial::prepare() {
  const std::chrono::duration<double, std::nano> block(outcome[2]);
  wrong_ = wrong_ || outcome[1] != 0;
  calls_ = 0;
  switch (phase_) {
    case Phase::fresh:
      phase_ = Phase::first;
      reset();
      break;
    case Phase::first: phase_ = Phase::warming; break;
    case Phase::warming:
      spent_ += std::chrono::duration_cast<Clock::duration>(block);
      if (block < 5ms) length_ *= 2;
      if (block >= 5ms && spent_ >= 100ms) phase_ = Phase::timed;
      break;
    case Phase::timed:
      times_.push_back(outcome[0] / 1e3 / static_cast<double>(length_));
      if (times_.size() < (block > 50ms ? 3U : 11U)) break;
      phase_ = Phase::last;
      reset();
      break;
    case Phase::last: return false;
  }
  return true;
}

void Trial::start() {
  paused_for_ = {};
  began_ = Clock::now();
}

bool Trial::again() {
  if (calls_++ == length_) {
    stop();
    return false;
  }
  // Every byte is 0x3e or 0x3f, which makes ordinary floats.
  if (!checked() && !refilled_.empty()) {
    std::memset(refilled_.data(), calls_ % 2 == 0 ? 0x3e : 0x3f, refilled_.size_bytes());
  }
  return true;
}

void Trial::stop() {
  const Clock::duration block = Clock::now() - began_;
  const std::uint64_t wrong =
      checked() ? count_wrong(operation, 0, std::as_bytes(std::span(out_))) : 0;
  outcome = {microseconds(block - paused_for_) * 1e3, static_cast<double>(wrong),
             microseconds(block) * 1e3};
}

void Trial::report(const std::string& more) {
  if (wrong_) throw std::runtime_error("some results were wrong");
  if (operation.rank != 0) return;
  std::ranges::sort(times_);
  std::printf("result %zu %.3f %s\n", operation.bytes(), times_[times_.size() / 2], more.c_str());
  std::fflush(stdout);
}

}  // namespace bench
