#include "host/transport/sender.hpp"

#include <algorithm>
#include <utility>

#include "core/util/hash.hpp"

namespace tutti::host {
namespace {

std::uint64_t tag_key(const FrameHeader& header) {
  return core::mix(header.group, header.kind, header.tag);
}

}  // namespace

void Sender::cancel(Transfer& transfer) {
  if (&transfer == current_) {
    cancelled_payload_.assign(payload_, payload_ + header_.length);
    payload_ = cancelled_payload_.data();
    current_ = nullptr;
  }
  if (transfer.direction != Transfer::Direction::send || transfer.rts_id == 0) return;
  link_->revoke(last_rts_id_);
  end_rendezvous(transfer);
}

void Sender::end_rendezvous(Transfer& send) {
  rendezvous_sends_.erase(std::exchange(send.rts_id, 0));
  const auto same_tag = rendezvous_per_tag_.find(tag_key(send.header));
  if (--same_tag->second == 0) rendezvous_per_tag_.erase(same_tag);
}

void Sender::finish(Transfer& transfer) {
  if (transfer.direction == Transfer::Direction::send && transfer.rts_id != 0)
    end_rendezvous(transfer);
  transfer.stage = Transfer::Stage::done;
  ended_.push(transfer);
}

void Sender::on_cts(std::uint64_t rts_id) {
  const auto found = rendezvous_sends_.find(rts_id);
  if (found != rendezvous_sends_.end() && found->second != current_)
    cts_received_.push(*found->second);
}

void Sender::on_fin(std::uint64_t rts_id) {
  const auto found = rendezvous_sends_.find(rts_id);
  if (found != rendezvous_sends_.end() && found->second != current_) finish(*found->second);
}

bool Sender::goes_eagerly(const Transfer& send) const {
  const FrameHeader& message = send.header;
  if (message.bytes > max_payload || message.cost() > credit_) return false;
  // A small message waits behind a large one with its tag, so that both ends finish in order.
  return rendezvous_sends_.empty() || !core::is_message(message.kind) ||
         !rendezvous_per_tag_.contains(tag_key(message));
}

void Sender::begin_message(Transfer& send) {
  header_ = send.header;
  if (goes_eagerly(send)) {
    credit_ -= header_.cost();
    header_.type = FrameType::eager;
    header_.length = static_cast<std::uint32_t>(header_.bytes);
    payload_ = send.data;
    return;
  }
  rendezvous_sends_[send.rts_id = ++last_rts_id_] = &send;
  ++rendezvous_per_tag_[tag_key(header_)];
  address_ = link_->allows_remote_read() ? reinterpret_cast<Address>(send.data) : 0;
  header_.type = FrameType::rts;
  header_.length = sizeof address_;
  payload_ = reinterpret_cast<const std::byte*>(&address_);
}

void Sender::begin_frame() {
  writing_ = true;
  if (!replies_.empty()) {
    header_ = replies_[replies_sent_++];
    if (replies_sent_ < replies_.size()) return;
    replies_.clear();
    replies_sent_ = 0;
  } else if (!fin_queue_.empty()) {
    current_ = fin_queue_.pop();
    header_ = {.type = FrameType::fin, .number = current_->rts_id};
  } else if (!queued_.empty()) {
    current_ = queued_.pop();
    begin_message(*current_);
  } else {
    current_ = cts_received_.front();
    const std::size_t length = std::min(current_->header.bytes - current_->moved, max_payload);
    header_ = {.type = FrameType::data,
               .length = static_cast<std::uint32_t>(length),
               .number = current_->rts_id};
    payload_ = current_->data + current_->moved;
  }
}

void Sender::end_frame() {
  writing_ = false;
  Transfer* const transfer = std::exchange(current_, nullptr);
  if (transfer == nullptr || header_.type == FrameType::rts) return;
  transfer->moved += header_.length;
  if (header_.type != FrameType::data || transfer->moved == transfer->header.bytes) {
    finish(*transfer);
  }
}

IoStatus Sender::step() {
  if (!writing_) begin_frame();
  const IoStatus status = link_->write(header_, payload_);
  if (status == IoStatus::done) end_frame();
  return status;
}

}  // namespace tutti::host
