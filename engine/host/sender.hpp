#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "host/link.hpp"
#include "host/transfer.hpp"

namespace tutti::host {

/// The outgoing half of a channel: it turns sends into frames.
class Sender {
 public:
  /// Sends that have ended go to `ended`.
  explicit Sender(Transfers& ended) : ended_(ended) {}

  void start(Transfer& send) { queued_.push(send); }
  /// Stops all use of the send's memory. A frame in progress is finished from a copy.
  void cancel(Transfer& send);

  /// Queues an `accept` or a `credit`, ahead of all messages.
  void reply(const Header& header);
  void on_accept(std::uint64_t id);
  void on_credit(std::size_t bytes) { window_ += bytes; }

  /// Writes at most one frame. Returns what `Link::write` did.
  std::ptrdiff_t step(Link& link);
  [[nodiscard]] bool has_output() const noexcept {
    return !raw_.empty() || current_ != nullptr || !queued_.empty() || !accepted_.empty();
  }
  [[nodiscard]] bool awaits_reply() const noexcept { return !offered_.empty(); }

 private:
  void begin_frame();
  void end_frame();
  [[nodiscard]] bool would_overtake(const Transfer& send) const;

  Transfers& ended_;
  Transfers queued_;
  Transfers offered_;
  Transfers accepted_;
  std::vector<std::byte> raw_;  ///< Bytes that belong to no send, written between frames.
  std::size_t window_ = eager_window;
  std::uint64_t last_id_ = 0;

  // The frame in progress, and what is left of it.
  Transfer* current_ = nullptr;
  Header header_;
  std::span<const std::byte> head_;
  std::span<const std::byte> body_;
};

}  // namespace tutti::host
