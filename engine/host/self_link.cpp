#include <algorithm>
#include <vector>

#include "host/header.hpp"
#include "host/link.hpp"

namespace tutti::host {
namespace {

/// Both ends move in the same poll, so there is never anything to wait for.
class SelfLink final : public Link {
 public:
  std::ptrdiff_t write(std::span<const std::byte> first,
                       std::span<const std::byte> second) override {
    if (bytes_.size() >= capacity) return 0;
    bytes_.insert(bytes_.end(), first.begin(), first.end());
    bytes_.insert(bytes_.end(), second.begin(), second.end());
    return static_cast<std::ptrdiff_t>(first.size() + second.size());
  }

  std::ptrdiff_t read(std::span<std::byte> into) override {
    const std::size_t moved = std::min(into.size(), bytes_.size() - taken_);
    std::copy_n(bytes_.data() + taken_, moved, into.data());
    taken_ += moved;
    if (taken_ == bytes_.size()) {
      bytes_.clear();
      taken_ = 0;
    }
    return static_cast<std::ptrdiff_t>(moved);
  }

  void await(bool /*readable*/, bool /*writable*/) override {}
  [[nodiscard]] bool delivered() const override { return true; }

 private:
  static constexpr std::size_t capacity = 4 * max_payload;

  std::vector<std::byte> bytes_;
  std::size_t taken_ = 0;
};

}  // namespace

std::unique_ptr<Link> make_self_link() { return std::make_unique<SelfLink>(); }

}  // namespace tutti::host
