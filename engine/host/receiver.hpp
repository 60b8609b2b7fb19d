#pragma once

#include <cstddef>
#include <vector>

#include "host/link.hpp"
#include "host/matcher.hpp"
#include "host/sender.hpp"

namespace tutti::host {

/// The incoming half of a channel: it turns frames into finished receives.
class Receiver {
 public:
  /// Replies leave through `sender`, and receives that have ended go to `ended`.
  Receiver(int peer, Channel& channel, Matcher& matcher, Sender& sender, Transfers& ended)
      : peer_(peer), channel_(channel), matcher_(matcher), sender_(sender), ended_(ended) {}

  /// Counts the posted receives that name this peer.
  void note_posted() noexcept { ++posted_; }
  /// Gives a receive the arrival that it has matched.
  void deliver(Transfer& receive, Early& early);
  void discard(Early& early);
  /// Stops all use of the receive's memory. The rest of its message is skipped.
  void cancel(Transfer& receive);

  /// Reads at most one frame. Returns a positive number if it got anywhere, 0 if the link is not
  /// ready, or `os::stream_ended`, which also stands for bytes that make no sense.
  std::ptrdiff_t step(Link& link);
  [[nodiscard]] bool expects_input() const noexcept {
    return posted_ != 0 || !accepted_.empty() || current_ != nullptr;
  }

 private:
  static constexpr std::size_t staging_size = 8192;

  std::ptrdiff_t refill(Link& link);
  std::ptrdiff_t read_payload(Link& link);
  [[nodiscard]] bool begin_frame();
  void begin_message();
  void end_frame();
  Transfer* claim(const Header& header);
  bool bind(Transfer& receive, const Header& header);
  void finish(Transfer& receive);
  void refund(const Header& header);

  int peer_;
  Channel& channel_;
  Matcher& matcher_;
  Sender& sender_;
  Transfers& ended_;
  Transfers accepted_;
  std::size_t posted_ = 0;
  std::size_t owed_ = 0;  ///< Window that the peer has not been given back yet.

  std::vector<std::byte> staging_ = std::vector<std::byte>(staging_size);
  std::span<const std::byte> staged_;

  // The frame in progress. Its payload goes to a receive, to an Early, or nowhere.
  bool in_frame_ = false;
  Header header_;
  Transfer* current_ = nullptr;
  Early* early_ = nullptr;
  std::byte* target_ = nullptr;
  std::size_t remaining_ = 0;
};

}  // namespace tutti::host
