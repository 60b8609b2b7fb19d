#include "host/receiver.hpp"

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <utility>

namespace tutti::host {

void Receiver::cancel(Transfer& receive) {
  if (receive.stage == Transfer::Stage::posted) --posted_;
  if (&receive != current_) return;
  current_ = nullptr;
  target_ = nullptr;
}

void Receiver::refund(const Header& header) {
  if (header.type != FrameType::eager) return;
  owed_ += header.cost();
  if (owed_ >= eager_window / 4) {
    sender_.reply({.type = FrameType::credit, .bytes = std::exchange(owed_, 0)});
  }
}

void Receiver::finish(Transfer& receive) {
  receive.stage = Transfer::Stage::done;
  ended_.push(receive);
}

Transfer* Receiver::claim(const Header& header) {
  Transfer* receive = matcher_.take_posted(peer_, header);
  if (receive != nullptr && receive->peer != any_peer) --posted_;
  return receive;
}

/// Ties a receive to the message that it has matched. Returns whether an eager payload is due to
/// it.
bool Receiver::bind(Transfer& receive, const Header& header) {
  receive.peer = peer_;
  receive.channel = &channel_;
  receive.arrived = header;
  if (!receive.header.admits(header)) {
    receive.stage = Transfer::Stage::mismatched;
    ended_.push(receive);
    return false;
  }
  if (header.type == FrameType::eager) return true;
  accepted_.push(receive);
  sender_.reply({.type = FrameType::accept, .id = header.id});
  return false;
}

void Receiver::deliver(Transfer& receive, Early& early) {
  if (bind(receive, early.header)) {
    std::copy_n(early.payload(), early.header.length, receive.data);
    finish(receive);
  }
  discard(early);
}

void Receiver::discard(Early& early) {
  refund(early.header);
  matcher_.free(early);
}

void Receiver::begin_message() {
  if (matcher_.wants(header_)) {
    Transfer* receive = claim(header_);
    if (receive == nullptr) {
      early_ = &matcher_.make_early(peer_, header_);
      target_ = early_->payload();
      return;
    }
    if (bind(*receive, header_)) {
      current_ = receive;
      target_ = receive->data;
    }
  }
  refund(header_);
}

bool Receiver::begin_frame() {
  std::memcpy(&header_, staged_.data(), sizeof header_);
  staged_ = staged_.subspan(sizeof header_);
  in_frame_ = true;
  remaining_ = header_.length;
  target_ = nullptr;
  if (header_.length > max_payload) return false;
  switch (header_.type) {
    case FrameType::eager:
    case FrameType::offer:
      if (header_.length != (header_.type == FrameType::eager ? header_.bytes : 0)) return false;
      begin_message();
      return true;
    case FrameType::accept: sender_.on_accept(header_.id); return true;
    case FrameType::credit: sender_.on_credit(header_.bytes); return true;
    case FrameType::data:
      current_ =
          accepted_.find([&](const Transfer& each) { return each.arrived.id == header_.id; });
      if (current_ == nullptr) return true;
      target_ = current_->data + current_->moved;
      return header_.length <= current_->arrived.bytes - current_->moved;
  }
  return false;
}

void Receiver::end_frame() {
  in_frame_ = false;
  if (Transfer* receive = std::exchange(current_, nullptr)) {
    receive->moved += header_.length;
    if (receive->moved == receive->arrived.bytes) finish(*receive);
  } else if (Early* early = std::exchange(early_, nullptr)) {
    // Its receive may have come, or its group gone, while the payload was on its way.
    if (!matcher_.wants(header_)) {
      discard(*early);
    } else if (Transfer* late = claim(header_)) {
      deliver(*late, *early);
    } else {
      matcher_.park(*early);
    }
  }
}

std::ptrdiff_t Receiver::refill(Link& link) {
  const std::size_t kept = staged_.size();
  if (kept != 0) std::memmove(staging_.data(), staged_.data(), kept);
  const std::ptrdiff_t moved = link.read(std::span(staging_).subspan(kept));
  staged_ = {staging_.data(), kept + static_cast<std::size_t>(std::max<std::ptrdiff_t>(moved, 0))};
  return moved;
}

std::ptrdiff_t Receiver::read_payload(Link& link) {
  std::size_t taken = 0;
  if (staged_.empty() && target_ != nullptr) {
    const std::ptrdiff_t moved = link.read({target_, remaining_});
    if (moved <= 0) return moved;
    taken = static_cast<std::size_t>(moved);
  } else {
    if (const std::ptrdiff_t moved = staged_.empty() ? refill(link) : 1; moved <= 0) return moved;
    taken = std::min(remaining_, staged_.size());
    if (target_ != nullptr) std::memcpy(target_, staged_.data(), taken);
    staged_ = staged_.subspan(taken);
  }
  if (target_ != nullptr) target_ += taken;
  remaining_ -= taken;
  return 1;
}

std::ptrdiff_t Receiver::step(Link& link) {
  if (!in_frame_) {
    if (staged_.size() < sizeof(Header)) {
      const std::ptrdiff_t moved = refill(link);
      if (staged_.size() < sizeof(Header)) return moved;
    }
    if (!begin_frame()) {
      errno = EPROTO;
      return os::stream_ended;
    }
    if (remaining_ != 0 && staged_.empty()) return 1;
  }
  const std::ptrdiff_t result = remaining_ == 0 ? 1 : read_payload(link);
  if (remaining_ == 0) end_frame();
  return result;
}

}  // namespace tutti::host
