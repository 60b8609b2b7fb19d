#pragma once

#include <memory>
#include <string>

#include "host/transport/receiver.hpp"
#include "host/transport/sender.hpp"

namespace tutti::host {

/// All host traffic with one peer, for every group of a job. The link may be attached later.
/// The channel reads only while something waits for the peer; until then, data stays in the link.
class Channel : public core::Hook<> {
 public:
  Channel(int peer, Matcher& matcher, Transfers& ended, std::pmr::memory_resource& pool)
      : peer(peer),
        sender(ended, pool),
        receiver(peer, *this, matcher, sender, ended),
        matcher_(matcher),
        ended_(ended) {}

  void attach(std::unique_ptr<Link> link);
  [[nodiscard]] bool has_link() const noexcept { return link_ != nullptr; }
  [[nodiscard]] ReportRings* report_rings() const {
    return link_ ? link_->report_rings() : nullptr;
  }
  bool shares_cpu(int cpu) { return link_ && link_->shares_cpu(cpu); }
  bool send_file(const os::UniqueFd& file) { return link_ && link_->send_file(file); }
  std::vector<os::UniqueFd> take_files() {
    return link_ ? link_->take_files() : std::vector<os::UniqueFd>();
  }
  /// Ends `connect` once there is a link.
  void await_link(Transfer& connect);

  /// Writes at most one frame. Returns true if it made progress.
  bool write();
  /// Writes and reads at most one frame each. Returns true if it made progress.
  bool step();
  /// Whether it has anything to do, now or when the link is ready.
  [[nodiscard]] bool busy() const noexcept {
    return wants_to_read() || wants_to_write() || receiver.has_matched_rts();
  }
  /// Whether it may have a wait registered with the event loop.
  [[nodiscard]] bool awaiting() const noexcept { return awaiting_; }
  /// Asks the event loop to wake up when the link is ready, or cancels that if `keep_waiting` is
  /// false. Returns false if the link is ready already.
  [[nodiscard]] bool prepare_to_sleep(bool keep_waiting);
  [[nodiscard]] bool delivered() const { return !link_ || link_->delivered(); }
  [[nodiscard]] os::TcpHealth health() const {
    return link_ ? link_->health() : os::TcpHealth::good;
  }

  /// Records that no link could be opened.
  void give_up(const std::string& problem);
  /// Whether `transfer` can no longer finish. `problem` says why.
  [[nodiscard]] bool is_broken_for(const Transfer& transfer) const noexcept {
    return unreadable_ || (unwritable_ && transfer.direction == Transfer::Direction::send &&
                           !sender.awaits_reply_to(transfer));
  }
  [[nodiscard]] const std::string& problem() const noexcept { return problem_; }

  const int peer;
  Sender sender;
  Receiver receiver;
  // For the transport.
  bool polled = false;
  bool link_requested = false;
  bool draining = false;  ///< Replies that the peer wrote before it left may still be unread.
  core::Duration stalled{};

 private:
  [[nodiscard]] bool wants_to_read() const noexcept {
    return link_ && !unreadable_ &&
           (receiver.expects_input() || sender.awaits_reply() || matcher_.reads_all_links());
  }
  [[nodiscard]] bool wants_to_write() const noexcept {
    return link_ && !unwritable_ && sender.has_output();
  }
  [[gnu::cold, gnu::noinline]] void note_break(bool& broken);
  bool outcome(IoStatus status, bool& broken);

  Matcher& matcher_;
  Transfers& ended_;
  Transfers connects_;
  std::unique_ptr<Link> link_;
  // Separate flags, because a peer that has gone may have left bytes to read.
  bool unreadable_ = false;
  bool unwritable_ = false;
  bool awaiting_ = false;
  bool wrote_much_ = false;
  std::string problem_;
};

}  // namespace tutti::host
