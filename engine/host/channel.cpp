#include "host/channel.hpp"

#include <cerrno>
#include <utility>

namespace tutti::host {

void Channel::attach(std::unique_ptr<Link> link) {
  link_ = std::move(link);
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
  problem_ = "could not be opened " + problem;
}

bool Channel::outcome(std::ptrdiff_t moved, bool& broken) {
  if (moved == os::stream_ended) {
    broken = true;
    problem_ = errno == 0 ? "was closed" : "broke: " + os::describe_errno(errno);
  }
  return moved != 0;
}

bool Channel::step() {
  const bool wrote = wants_to_write() && outcome(sender.step(*link_), unwritable_);
  const bool read = wants_to_read() && outcome(receiver.step(*link_), unreadable_);
  return wrote || read;
}

void Channel::rest(bool keep_waiting) {
  if (link_) link_->await(keep_waiting && wants_to_read(), keep_waiting && wants_to_write());
}

}  // namespace tutti::host
