#pragma once

#include <cstddef>

#include "host/link.hpp"
#include "host/matcher.hpp"
#include "host/pull_choice.hpp"
#include "host/sender.hpp"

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
    if (early_ != nullptr) matcher_.free(*early_);
  }

  void attach(Link& link) noexcept { link_ = &link; }

  /// Counts the posted receives that name this peer.
  void note_posted() noexcept { ++posted_; }
  /// Gives a receive the arrival that it has matched.
  void deliver(Transfer& receive, Early& early);
  void discard(Early& early);
  /// Stops all use of the receive and its memory. The rest of its message is skipped.
  void cancel(Transfer& receive);
  /// If a receive has borrowed its message from the link, gives it a copy in place of that.
  void end_loan();

  /// Reads at most one frame. One that makes no sense breaks the link.
  Flow step();
  [[nodiscard]] bool expects_input() const noexcept {
    return posted_ != 0 || !accepted_.empty() || current_ != nullptr;
  }

  enum class Sight : std::uint8_t { nothing, message, other };
  /// Whether the link's next frame is the collective's message that a receive with this header
  /// would take now. `other` if only a posted receive can tell.
  Sight look_for(const Header& expected) {
    if (link_ == nullptr || !link_->is_memory() || in_frame_ || borrower_ != nullptr ||
        early_collectives_ != 0) {
      return Sight::other;
    }
    const Flow flow = link_->read_header(header_);
    if (flow == Flow::blocked) return Sight::nothing;
    const bool fits = flow == Flow::done && header_.type == FrameType::eager &&
                      header_.group == expected.group && header_.length == expected.bytes &&
                      expected.admits(header_);
    seen_ = fits ? link_->payload_in_place() : nullptr;
    return seen_ != nullptr ? Sight::message : Sight::other;
  }
  // These two are for the message that was seen last, before any other call.
  [[nodiscard]] const std::byte* seen_payload() const noexcept { return seen_; }
  void pass_seen();

  /// Pulls a slice of the first offer that has been matched, or else accepts it.
  void take_offer();
  [[nodiscard]] bool has_offer() const noexcept { return !matched_.empty(); }

 private:
  [[nodiscard]] bool begin_frame();
  void begin_eager();
  void keep();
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
  Link* link_ = nullptr;
  PullChoice choice_;
  Transfers matched_;
  Transfers accepted_;
  Transfer* borrower_ = nullptr;
  const std::byte* seen_ = nullptr;
  std::size_t early_collectives_ = 0;
  std::size_t posted_ = 0;
  std::size_t owed_ = 0;  ///< Window that the peer has not been given back yet.
  std::uint64_t last_offer_ = 0;

  // The frame in progress. Its payload goes to a receive, to an Early, or nowhere.
  bool in_frame_ = false;
  Header header_;
  Transfer* current_ = nullptr;
  Early* early_ = nullptr;
  std::byte* target_ = nullptr;
};

}  // namespace tutti::host
