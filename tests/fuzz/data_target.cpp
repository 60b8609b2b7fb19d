// What comes over a data link, to a rank with sends and receives of several sizes under way.

#include <deque>

#include "core/lock.hpp"
#include "fuzz/targets.hpp"
#include "host/transport/transport.hpp"

namespace fuzz {
namespace {

namespace host = tutti::host;
using host::FrameHeader;
using host::FrameType;
using host::IoStatus;
using host::Transfer;

class RecordedLink final : public host::Link {
 public:
  explicit RecordedLink(std::string_view input) : rest_(input) {}

  IoStatus write(const FrameHeader& header, const std::byte* payload) override {
    written_.assign(payload, payload + header.length);  // So that a sanitizer sees it read.
    return IoStatus::done;
  }
  IoStatus read_header(FrameHeader& header) override {
    const IoStatus flow = take(reinterpret_cast<std::byte*>(&header), sizeof header);
    due_ = header.length;
    return flow;
  }
  IoStatus read_payload(std::byte* target) override { return take(target, due_); }
  bool await(bool /*readable*/, bool /*writable*/) override { return true; }

 private:
  IoStatus take(std::byte* target, std::size_t size) {
    if (rest_.size() < size) return IoStatus::blocked;
    if (target != nullptr) std::ranges::copy(frame_of(rest_).first(size), target);
    rest_.remove_prefix(size);
    return IoStatus::done;
  }

  std::string_view rest_;
  std::size_t due_ = 0;
  std::vector<std::byte> written_;
};

FrameHeader message(int tag, std::size_t bytes) {
  return {.kind = tutti::core::Kind::send, .tag = tag, .group = 1, .count = bytes, .bytes = bytes};
}

class DataRank final : public host::TransportUser {
 public:
  explicit DataRank(std::string_view input) {
    transport_.set_ranks(0, 2);
    transport_.add_client(*this);
    transport_.attach(1, std::make_unique<RecordedLink>(input));
    start(Transfer::Direction::send, 1, message(0, host::max_payload + 1));
    start(Transfer::Direction::receive, 1, message(0, 16));
    start(Transfer::Direction::receive, tutti::any_peer, message(1, 40));
    start(Transfer::Direction::receive, 1, message(9, 0));
    poll();
    start(Transfer::Direction::receive, 1, message(2, 8));
    poll();
    for (Transfer& transfer : transfers_) transport_.cancel(transfer);
    transport_.remove_client(*this, 1);
  }

  void on_transfer_ended(Transfer& transfer) override {
    require(std::exchange(transfer.round, 1) == 0, "a transfer ends once");
    require(transfer.moved <= transfer.header.bytes, "a transfer stays within its buffer");
    std::ignore = transfer.arrived.signature().to_string();
    ++ended;
  }
  bool progress() override { return false; }
  void prepare_to_sleep() override {}
  void recheck() override {}
  void on_out_of_memory() override { throw std::bad_alloc(); }

  int ended = 0;

 private:
  void start(Transfer::Direction direction, int peer, const FrameHeader& header) {
    Transfer& transfer = transfers_.emplace_back(*this, work_, peer, header);
    transfer.direction = direction;
    transfer.data = buffers_.emplace_back(header.bytes).data();
    transport_.start(transfer, false);
  }
  void poll() {
    while (transport_.poll(lock_) == tutti::core::Activity::advanced) {
    }
  }

  tutti::core::Runtime runtime_{{}};
  tutti::core::Lock lock_{runtime_};
  tutti::core::WorkState work_;
  std::deque<std::vector<std::byte>> buffers_;
  std::deque<Transfer> transfers_;
  host::Transport transport_{
      runtime_, {[](int) {}, [](int, const std::string&) {}, [](int, const std::string&) {}}};
};

std::string data_frame(FrameType type, FrameHeader header, std::uint32_t length) {
  header.type = type;
  header.length = length;
  return text_of(std::as_bytes(std::span(&header, 1))) + std::string(length, '\0');
}

}  // namespace

Target data_target() {
  using enum FrameType;
  const FrameHeader first{.number = 1, .bytes = 1000};
  return {
      "data-frames",
      [](std::string_view input) { return DataRank(input).ended != 0; },
      {data_frame(eager, message(2, 8), 8) + data_frame(eager, message(0, 12), 12) +
           data_frame(fin, first, 0),
       data_frame(rts, message(1, 40), 8) + data_frame(data, first, 30) +
           data_frame(data, first, 10) + data_frame(credit, first, 0) + data_frame(cts, first, 0)}};
}

}  // namespace fuzz
