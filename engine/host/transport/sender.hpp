#pragma once

#include <cstdint>
#include <memory_resource>
#include <unordered_map>
#include <vector>

#include "host/transport/link.hpp"
#include "host/transport/transfer.hpp"

namespace tutti::host {

/// The outgoing half of a channel: it turns sends into frames.
class Sender {
 public:
  /// Transfers that have ended go to `ended`.
  Sender(Transfers& ended, std::pmr::memory_resource& pool)
      : ended_(ended), rendezvous_sends_(&pool), rendezvous_per_tag_(&pool) {}

  void attach(Link& link) noexcept { link_ = &link; }

  void start(Transfer& send) { queued_.push(send); }
  /// Stops all use of the transfer and its memory. A frame in progress is finished from a copy.
  void cancel(Transfer& transfer);

  /// Queues a CTS or a credit frame, ahead of all messages.
  void reply(const FrameHeader& header) { replies_.push_back(header); }
  /// Queues the FIN for a receive that has finished its remote read. The receive ends only once the
  /// FIN is written, since a rank with nothing pending might never write it.
  void send_fin(Transfer& receive) { fin_queue_.push(receive); }

  void on_cts(std::uint64_t rts_id);
  void on_fin(std::uint64_t rts_id);
  void on_credit(std::size_t bytes) { credit_ += bytes; }

  /// Writes at most one frame.
  IoStatus step();
  [[nodiscard]] bool has_output() const noexcept {
    return writing_ || !queued_.empty() || !cts_received_.empty() || !fin_queue_.empty() ||
           !replies_.empty();
  }
  /// The payload size of the frame that was written last.
  [[nodiscard]] std::size_t frame_bytes() const noexcept { return header_.length; }
  [[nodiscard]] bool awaits_reply() const noexcept { return !rendezvous_sends_.empty(); }
  /// Whether the RTS of an open send has been written, and no CTS or FIN has come back.
  [[nodiscard]] bool awaits_reply_to(const Transfer& send) const noexcept {
    return send.rts_id != 0 && !send.linked() && &send != current_;
  }
  /// If true, a credit frame is probably waiting to be read.
  [[nodiscard]] bool low_on_credit() const noexcept { return credit_ < eager_window / 4; }

 private:
  void begin_frame();
  void begin_message(Transfer& send);
  void end_frame();
  [[nodiscard]] bool goes_eagerly(const Transfer& send) const;
  void end_rendezvous(Transfer& send);
  void finish(Transfer& transfer);

  Transfers& ended_;
  Link* link_ = nullptr;
  Transfers queued_;
  Transfers cts_received_;
  Transfers fin_queue_;
  std::vector<FrameHeader> replies_;
  std::size_t replies_sent_ = 0;
  std::size_t credit_ = eager_window;

  // The open sends that use the rendezvous protocol: by RTS id, and counted by tag.
  std::pmr::unordered_map<std::uint64_t, Transfer*> rendezvous_sends_;
  std::pmr::unordered_map<std::uint64_t, std::size_t> rendezvous_per_tag_;
  std::uint64_t last_rts_id_ = 0;

  // The frame in progress.
  bool writing_ = false;
  Transfer* current_ = nullptr;
  FrameHeader header_;
  const std::byte* payload_ = nullptr;
  Address address_ = 0;
  std::vector<std::byte> cancelled_payload_;
};

}  // namespace tutti::host
