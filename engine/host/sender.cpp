#include "host/sender.hpp"

#include <algorithm>
#include <utility>

namespace tutti::host {
namespace {

std::span<const std::byte> bytes_of(const Header& header) {
  return std::as_bytes(std::span(&header, 1));
}

}  // namespace

void Sender::cancel(Transfer& send) {
  if (&send != current_) return;
  raw_.insert(raw_.begin(), body_.begin(), body_.end());
  raw_.insert(raw_.begin(), head_.begin(), head_.end());
  current_ = nullptr;
}

void Sender::reply(const Header& header) {
  const auto bytes = bytes_of(header);
  raw_.insert(raw_.end(), bytes.begin(), bytes.end());
}

void Sender::on_accept(std::uint64_t id) {
  if (Transfer* send = offered_.find([&](const Transfer& each) { return each.header.id == id; })) {
    accepted_.push(*send);
  }
}

// A small message waits its turn behind a large one with its tag, so that both ends finish in
// order.
bool Sender::would_overtake(const Transfer& send) const {
  const auto same_order = [&](const Transfer& other) {
    return other.header.group == send.header.group && other.header.kind == send.header.kind &&
           other.header.tag == send.header.tag;
  };
  return offered_.find(same_order) != nullptr || accepted_.find(same_order) != nullptr;
}

void Sender::begin_frame() {
  const bool announcing = !queued_.empty();
  current_ = announcing ? queued_.front() : accepted_.front();
  Header& message = current_->header;
  if (!announcing) {
    message.type = FrameType::data;
  } else if (message.bytes <= max_payload && message.cost() <= window_ &&
             !would_overtake(*current_)) {
    message.type = FrameType::eager;
    window_ -= message.cost();
  } else {
    message.type = FrameType::offer;
    message.id = ++last_id_;
  }
  header_ = message;
  if (message.type != FrameType::offer) {
    header_.length =
        static_cast<std::uint32_t>(std::min(message.bytes - current_->moved, max_payload));
  }
  head_ = bytes_of(header_);
  body_ = {current_->data + current_->moved, header_.length};
}

void Sender::end_frame() {
  Transfer& send = *std::exchange(current_, nullptr);
  send.moved += header_.length;
  if (header_.type == FrameType::offer) {
    offered_.push(send);
  } else if (send.moved == send.header.bytes) {
    send.stage = Transfer::Stage::done;
    ended_.push(send);
  }
}

std::ptrdiff_t Sender::step(Link& link) {
  if (current_ == nullptr && !raw_.empty()) {
    const std::ptrdiff_t moved = link.write(raw_, {});
    if (moved > 0) raw_.erase(raw_.begin(), raw_.begin() + moved);
    return moved;
  }
  if (current_ == nullptr) begin_frame();
  const std::ptrdiff_t moved = link.write(head_, body_);
  if (moved <= 0) return moved;
  const std::size_t of_head = std::min(static_cast<std::size_t>(moved), head_.size());
  head_ = head_.subspan(of_head);
  body_ = body_.subspan(static_cast<std::size_t>(moved) - of_head);
  if (head_.empty() && body_.empty()) end_frame();
  return moved;
}

}  // namespace tutti::host
