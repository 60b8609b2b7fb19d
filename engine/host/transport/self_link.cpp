#include <algorithm>
#include <vector>

#include "host/transport/link.hpp"

namespace tutti::host {
namespace {

/// Holds one frame. Both ends move in the same poll, so there is never anything to wait for.
class SelfLink final : public Link {
 public:
  IoStatus write(const FrameHeader& header, const std::byte* payload) override {
    if (full_) return IoStatus::blocked;
    full_ = true;
    header_ = header;
    payload_.assign(payload, payload + header.length);
    return IoStatus::done;
  }

  IoStatus read_header(FrameHeader& header) override {
    header = header_;
    return full_ ? IoStatus::done : IoStatus::blocked;
  }

  IoStatus read_payload(std::byte* target) override {
    if (target != nullptr) std::ranges::copy(payload_, target);
    full_ = false;
    return IoStatus::done;
  }

  bool await(bool /*readable*/, bool /*writable*/) override { return true; }

 private:
  bool full_ = false;
  FrameHeader header_;
  std::vector<std::byte> payload_;
};

}  // namespace

std::unique_ptr<Link> make_self_link() { return std::make_unique<SelfLink>(); }

}  // namespace tutti::host
