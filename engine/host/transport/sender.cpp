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
    orphan_.assign(payload_, payload_ + header_.length);
    payload_ = orphan_.data();
    current_ = nullptr;
  }
  if (transfer.direction != Transfer::Direction::send || transfer.offer == 0) return;
  link_->revoke(last_offer_);
  close_offer(transfer);
}

void Sender::close_offer(Transfer& send) {
  offers_.erase(std::exchange(send.offer, 0));
  const auto same_tag = offers_by_tag_.find(tag_key(send.header));
  if (--same_tag->second == 0) offers_by_tag_.erase(same_tag);
}

void Sender::finish(Transfer& transfer) {
  if (transfer.direction == Transfer::Direction::send && transfer.offer != 0) close_offer(transfer);
  transfer.stage = Transfer::Stage::done;
  ended_.push(transfer);
}

void Sender::on_cts(std::uint64_t offer) {
  const auto found = offers_.find(offer);
  if (found != offers_.end() && found->second != current_) accepted_.push(*found->second);
}

void Sender::on_fin(std::uint64_t offer) {
  const auto found = offers_.find(offer);
  if (found != offers_.end() && found->second != current_) finish(*found->second);
}

bool Sender::goes_eagerly(const Transfer& send) const {
  const FrameHeader& message = send.header;
  if (message.bytes > max_payload || message.cost() > window_) return false;
  // A small message waits behind a large one with its tag, so that both ends finish in order.
  return offers_.empty() || !core::is_message(message.kind) ||
         !offers_by_tag_.contains(tag_key(message));
}

void Sender::begin_message(Transfer& send) {
  header_ = send.header;
  if (goes_eagerly(send)) {
    window_ -= header_.cost();
    header_.type = FrameType::eager;
    header_.length = static_cast<std::uint32_t>(header_.bytes);
    payload_ = send.data;
    return;
  }
  offers_[send.offer = ++last_offer_] = &send;
  ++offers_by_tag_[tag_key(header_)];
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
  } else if (!confirming_.empty()) {
    current_ = confirming_.pop();
    header_ = {.type = FrameType::fin, .number = current_->offer};
  } else if (!queued_.empty()) {
    current_ = queued_.pop();
    begin_message(*current_);
  } else {
    current_ = accepted_.front();
    const std::size_t length = std::min(current_->header.bytes - current_->moved, max_payload);
    header_ = {.type = FrameType::data,
               .length = static_cast<std::uint32_t>(length),
               .number = current_->offer};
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
