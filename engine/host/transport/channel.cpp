#include "host/transport/channel.hpp"

#include <cerrno>
#include <utility>

namespace tutti::host {

void Channel::attach(std::unique_ptr<Link> link) {
  link_ = std::move(link);
  sender.attach(*link_);
  receiver.attach(*link_);
  unreadable_ = unwritable_ = false;
  problem_.clear();
  while (Transfer* connect = connects_.pop()) await_link(*connect);
}

void Channel::await_link(Transfer& connect) {
  if (has_link()) connect.stage = Transfer::Stage::done;
  (has_link() ? ended_ : connects_).push(connect);
}

void Channel::give_up(const std::string& problem) {
  if (has_link()) return;
  unreadable_ = unwritable_ = true;
  problem_ = problem;
}

void Channel::note_break(bool& broken) {
  broken = true;
  problem_ = errno == 0 ? "was closed" : "broke: " + os::describe_errno(errno);
}

bool Channel::outcome(IoStatus status, bool& broken) {
  if (status == IoStatus::broken) [[unlikely]]
    note_break(broken);
  return status != IoStatus::blocked;
}

bool Channel::write() { return wants_to_write() && outcome(sender.step(), unwritable_); }

bool Channel::step() {
  // After a long write, the read gets a step of its own.
  const bool reads_only = std::exchange(wrote_much_, false);
  const bool wrote = reads_only || write();
  wrote_much_ = wrote && !reads_only && sender.frame_bytes() > max_payload / 2;
  if (wrote_much_) return true;
  // A blocked writer also reads, or two ranks that only write could fill the link and deadlock.
  const bool held_up = wrote ? sender.low_on_credit() : wants_to_write();
  const bool read =
      (wants_to_read() || (held_up && !unreadable_)) && outcome(receiver.step(), unreadable_);
  if (!receiver.has_matched_rts()) return wrote || read;
  receiver.serve_matched_rts();
  return true;
}

bool Channel::prepare_to_sleep(bool keep_waiting) {
  if (!link_) return true;
  receiver.copy_out();
  const bool writing = keep_waiting && wants_to_write();
  const bool reading = (keep_waiting && wants_to_read()) || (writing && !unreadable_);
  awaiting_ = reading || writing;
  return link_->await(reading, writing);
}

}  // namespace tutti::host
