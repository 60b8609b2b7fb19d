#include "host/transport/receiver.hpp"

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <new>
#include <utility>

#include "core/ops/resizable_output.hpp"

namespace tutti::host {

void Receiver::cancel(Transfer& receive) {
  if (receive.stage == Transfer::Stage::posted) --posted_;
  if (&receive == in_place_receive_) {
    in_place_receive_ = nullptr;
    link_->read_payload(nullptr);
  } else if (&receive == current_) {
    current_ = nullptr;
    target_ = nullptr;
  }
}

void Receiver::copy_out() {
  Transfer* const receive = std::exchange(in_place_receive_, nullptr);
  if (receive == nullptr) return;
  receive->in_place_data = nullptr;
  link_->read_payload(receive->data);
}

void Receiver::return_credit(const FrameHeader& header) {
  if (header.type != FrameType::eager) return;
  credit_owed_ += header.cost();
  if (credit_owed_ >= eager_window / 4) {
    sender_.reply({.type = FrameType::credit, .bytes = std::exchange(credit_owed_, 0)});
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

/// Binds a receive to the message that it matched. Returns false, and ends it, if it cannot take
/// it.
bool Receiver::bind(Transfer& receive, const FrameHeader& header) {
  receive.peer = peer_;
  receive.channel = &channel_;
  receive.arrived = header;
  try {
    if (receive.header.admits(header)) {
      if (receive.resizable != nullptr) receive.data = receive.resizable->resize(header.bytes);
      return true;
    }
    receive.stage = Transfer::Stage::mismatched;
  } catch (const std::bad_alloc&) {
    receive.stage = Transfer::Stage::out_of_memory;
  }
  ended_.push(receive);
  return false;
}

void Receiver::deliver(Transfer& receive, UnexpectedMessage& unexpected) {
  const bool admitted = bind(receive, unexpected.header);
  if (admitted && unexpected.header.type == FrameType::rts) {
    receive.rts_id = unexpected.rts_id;
    std::memcpy(&receive.source, unexpected.payload(), sizeof receive.source);
    matched_.push(receive);
  } else if (admitted) {
    std::copy_n(unexpected.payload(), unexpected.header.length, receive.data);
    finish(receive);
  }
  discard(unexpected);
}

void Receiver::discard(UnexpectedMessage& unexpected) {
  return_credit(unexpected.header);
  matcher_.free(unexpected);
}

void Receiver::serve_matched_rts() {
  Transfer& receive = *matched_.front();
  const std::size_t total = receive.arrived.bytes;
  // No remote read starts while a CTS is outstanding, since it would overtake that message.
  if (receive.moved != 0 ||
      (receive.source != 0 && cts_sent_.empty() && total >= CmaSelector::min_bytes &&
       cma_selector_.choose_remote_read())) {
    const std::size_t slice = std::min(total - receive.moved, max_payload);
    const core::TimePoint start = core::Clock::now();
    if (link_->remote_read(receive.rts_id, receive.source + receive.moved,
                           {receive.data + receive.moved, slice})) {
      cma_selector_.note(true, core::Clock::now() - start, slice);
      receive.moved += slice;
      if (receive.moved == total) sender_.send_fin(receive);
      return;
    }
  }
  receive.moved = 0;
  cts_sent_.push(receive);
  sender_.reply({.type = FrameType::cts, .number = receive.rts_id});
}

void Receiver::begin_unexpected() {
  if (!matcher_.wants(header_)) return return_credit(header_);
  unexpected_ = &matcher_.make_unexpected(peer_, header_);
  unexpected_->rts_id = last_rts_id_;
  target_ = unexpected_->payload();
}

void Receiver::begin_eager() {
  Transfer* const receive = claim(header_);
  if (receive == nullptr) return begin_unexpected();
  return_credit(header_);
  if (!bind(*receive, header_)) return;
  if (receive->allows_in_place) receive->in_place_data = link_->payload_in_place();
  if (receive->in_place_data != nullptr) {
    in_place_receive_ = receive;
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
      ++last_rts_id_;
      begin_unexpected();
      return true;
    case FrameType::cts: sender_.on_cts(header_.number); return true;
    case FrameType::fin: sender_.on_fin(header_.number); return true;
    case FrameType::credit: sender_.on_credit(header_.bytes); return true;
    case FrameType::data:
      current_ =
          cts_sent_.find([&](const Transfer& each) { return each.rts_id == header_.number; });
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
  } else if (UnexpectedMessage* unexpected = std::exchange(unexpected_, nullptr)) {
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
  // Time the first part of a full frame, to compare the link with remote reads.
  const bool sampled =
      begins && current_ != nullptr && current_->source != 0 && header_.length == max_payload;
  const core::TimePoint start = sampled ? core::Clock::now() : core::TimePoint();
  const IoStatus status = link_->read_payload(target_);
  if (sampled) cma_selector_.note(false, core::Clock::now() - start, link_->part_bytes());
  if (status == IoStatus::done) end_frame();
  return begins && status == IoStatus::blocked ? IoStatus::moving : status;
}

}  // namespace tutti::host
