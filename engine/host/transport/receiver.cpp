#include "host/transport/receiver.hpp"

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <utility>

namespace tutti::host {

void Receiver::cancel(Transfer& receive) {
  if (receive.stage == Transfer::Stage::posted) --posted_;
  if (&receive == borrower_) {
    borrower_ = nullptr;
    link_->read_payload(nullptr);
  } else if (&receive == current_) {
    current_ = nullptr;
    target_ = nullptr;
  }
}

void Receiver::copy_out() {
  Transfer* const receive = std::exchange(borrower_, nullptr);
  if (receive == nullptr) return;
  receive->borrowed = nullptr;
  link_->read_payload(receive->data);
}

void Receiver::pass_seen() {
  link_->read_payload(nullptr);
  return_credit(header_);
}

void Receiver::return_credit(const FrameHeader& header) {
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

Transfer* Receiver::claim(const FrameHeader& header) {
  Transfer* receive = matcher_.take_posted(peer_, header);
  if (receive != nullptr && receive->peer != any_peer) --posted_;
  return receive;
}

/// Ties a receive to the message that it has matched, and says whether it can take that.
bool Receiver::bind(Transfer& receive, const FrameHeader& header) {
  receive.peer = peer_;
  receive.channel = &channel_;
  receive.arrived = header;
  if (receive.header.admits(header)) return true;
  receive.stage = Transfer::Stage::mismatched;
  ended_.push(receive);
  return false;
}

void Receiver::deliver(Transfer& receive, UnexpectedMessage& unexpected) {
  const bool admitted = bind(receive, unexpected.header);
  if (admitted && unexpected.header.type == FrameType::rts) {
    receive.offer = unexpected.offer;
    std::memcpy(&receive.source, unexpected.payload(), sizeof receive.source);
    matched_.push(receive);
  } else if (admitted) {
    std::copy_n(unexpected.payload(), unexpected.header.length, receive.data);
    finish(receive);
  }
  discard(unexpected);
}

void Receiver::discard(UnexpectedMessage& unexpected) {
  if (!core::is_message(unexpected.header.kind)) --early_collectives_;
  return_credit(unexpected.header);
  matcher_.free(unexpected);
}

void Receiver::take_offer() {
  Transfer& receive = *matched_.front();
  const std::size_t total = receive.arrived.bytes;
  // A pull would overtake the messages that have been accepted.
  if (receive.moved != 0 || (receive.source != 0 && accepted_.empty() &&
                             total >= CmaSelector::min_bytes && choice_.choose_pull())) {
    const std::size_t slice = std::min(total - receive.moved, max_payload);
    const core::TimePoint start = core::Clock::now();
    if (link_->remote_read(receive.offer, receive.source + receive.moved,
                           {receive.data + receive.moved, slice})) {
      choice_.note(true, core::Clock::now() - start, slice);
      receive.moved += slice;
      if (receive.moved == total) sender_.confirm(receive);
      return;
    }
  }
  receive.moved = 0;
  accepted_.push(receive);
  sender_.reply({.type = FrameType::cts, .number = receive.offer});
}

void Receiver::keep() {
  if (!matcher_.wants(header_)) return return_credit(header_);
  early_ = &matcher_.make_early(peer_, header_);
  if (!core::is_message(header_.kind)) ++early_collectives_;
  early_->offer = last_offer_;
  target_ = early_->payload();
}

void Receiver::begin_eager() {
  Transfer* const receive = claim(header_);
  if (receive == nullptr) return keep();
  return_credit(header_);
  if (!bind(*receive, header_)) return;
  if (receive->may_borrow) receive->borrowed = link_->payload_in_place();
  if (receive->borrowed != nullptr) {
    borrower_ = receive;
    in_frame_ = false;
    finish(*receive);
  } else {
    current_ = receive;
    target_ = receive->data;
  }
}

bool Receiver::begin_frame() {
  in_frame_ = true;
  target_ = nullptr;
  if (header_.length > max_payload) return false;
  switch (header_.type) {
    case FrameType::eager:
      if (header_.length != header_.bytes) return false;
      begin_eager();
      return true;
    case FrameType::rts:
      if (header_.length != sizeof(Address)) return false;
      ++last_offer_;
      keep();
      return true;
    case FrameType::cts: sender_.on_cts(header_.number); return true;
    case FrameType::fin: sender_.on_fin(header_.number); return true;
    case FrameType::credit: sender_.on_credit(header_.bytes); return true;
    case FrameType::data:
      current_ = accepted_.find([&](const Transfer& each) { return each.offer == header_.number; });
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
  } else if (UnexpectedMessage* unexpected = std::exchange(early_, nullptr)) {
    // Its receive may have come, or its group gone, while the payload was on its way.
    if (Transfer* late = claim(header_)) {
      deliver(*late, *unexpected);
    } else if (matcher_.wants(header_)) {
      matcher_.enqueue_unexpected(*unexpected);
    } else {
      discard(*unexpected);
    }
  }
}

IoStatus Receiver::step() {
  copy_out();
  const bool begins = !in_frame_;
  if (begins) {
    if (const IoStatus status = link_->read_header(header_); status != IoStatus::done)
      return status;
    if (!begin_frame()) {
      errno = EPROTO;
      return IoStatus::broken;
    }
    if (!in_frame_) return IoStatus::done;
  }
  // The first part of a full frame is a sample of what the link costs.
  const bool sampled =
      begins && current_ != nullptr && current_->source != 0 && header_.length == max_payload;
  const core::TimePoint start = sampled ? core::Clock::now() : core::TimePoint();
  const IoStatus status = link_->read_payload(target_);
  if (sampled) choice_.note(false, core::Clock::now() - start, link_->part_bytes());
  if (status == IoStatus::done) end_frame();
  return begins && status == IoStatus::blocked ? IoStatus::moving : status;
}

}  // namespace tutti::host
