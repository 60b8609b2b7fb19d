#pragma once

#include <cstddef>

#include "host/transport/cma_selector.hpp"
#include "host/transport/link.hpp"
#include "host/transport/matcher.hpp"
#include "host/transport/sender.hpp"

namespace tutti::host {

/// The incoming half of a channel: it turns frames into finished receives.
class Receiver {
 public:
  /// Replies leave through `sender`, and receives that have ended go to `ended`.
  Receiver(int peer, Channel& channel, Matcher& matcher, Sender& sender, Transfers& ended)
      : peer_(peer), channel_(channel), matcher_(matcher), sender_(sender), ended_(ended) {}

  Receiver(const Receiver&) = delete;
  Receiver& operator=(const Receiver&) = delete;
  ~Receiver() {
    if (unexpected_ != nullptr) matcher_.free(*unexpected_);
  }

  void attach(Link& link) noexcept { link_ = &link; }

  /// Counts the posted receives that name this peer.
  void note_posted() noexcept { ++posted_; }
  /// Hands a receive the unexpected message that it matched.
  void deliver(Transfer& receive, UnexpectedMessage& unexpected);
  void discard(UnexpectedMessage& unexpected);
  /// Stops all use of the receive and its memory. The rest of its message is skipped.
  void cancel(Transfer& receive);
  /// If a receive's message is still in the link's memory, copies it to the receive's buffer.
  void copy_out();

  /// Reads at most one frame. A malformed frame breaks the link.
  IoStatus step();
  [[nodiscard]] bool expects_input() const noexcept {
    return posted_ != 0 || !cts_sent_.empty() || current_ != nullptr;
  }

  /// Serves the first matched RTS: fetches one slice by remote read, or else replies with a CTS.
  void serve_matched_rts();
  [[nodiscard]] bool has_matched_rts() const noexcept { return !matched_.empty(); }

 private:
  [[nodiscard]] bool begin_frame();
  void begin_eager();
  void begin_unexpected();
  void end_frame();
  Transfer* claim(const FrameHeader& header);
  bool bind(Transfer& receive, const FrameHeader& header);
  void finish(Transfer& receive);
  void return_credit(const FrameHeader& header);

  int peer_;
  Channel& channel_;
  Matcher& matcher_;
  Sender& sender_;
  Transfers& ended_;
  Link* link_ = nullptr;
  CmaSelector cma_selector_;
  Transfers matched_;
  Transfers cts_sent_;
  Transfer* in_place_receive_ = nullptr;
  std::size_t posted_ = 0;
  std::size_t credit_owed_ = 0;  ///< Credit not yet returned to the peer.
  std::uint64_t last_rts_id_ = 0;

  // The frame in progress. Its payload goes to a receive, to an UnexpectedMessage, or nowhere.
  bool in_frame_ = false;
  FrameHeader header_;
  Transfer* current_ = nullptr;
  UnexpectedMessage* unexpected_ = nullptr;
  std::byte* target_ = nullptr;
};

}  // namespace tutti::host
