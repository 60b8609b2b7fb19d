#pragma once

#include <cstddef>
#include <vector>

namespace tutti::core {

/// A queue of small values. Unlike std::deque, it stops allocating after reaching its peak size.
template <class T>
class Fifo {
 public:
  [[nodiscard]] bool empty() const noexcept { return items_.empty(); }
  [[nodiscard]] std::size_t size() const noexcept { return items_.size() - head_; }
  T& operator[](std::size_t place) noexcept { return items_[head_ + place]; }
  T& front() noexcept { return items_[head_]; }

  void push(const T& item) { items_.push_back(item); }
  void pop() {
    if (++head_ < size()) return;
    items_.erase(items_.begin(), items_.begin() + static_cast<std::ptrdiff_t>(head_));
    head_ = 0;
  }

 private:
  std::vector<T> items_;
  std::size_t head_ = 0;
};

}  // namespace tutti::core
