#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <unordered_set>

namespace tutti::core {

/// Keeps only the latest ids, so that memory stays bounded however many groups a job closes.
class RecentIds {
 public:
  static constexpr std::size_t capacity = 4096;

  void insert(std::uint64_t id) {
    if (!ids_.insert(id).second) return;
    order_.push_back(id);
    if (order_.size() <= capacity) return;
    ids_.erase(order_.front());
    order_.pop_front();
  }
  [[nodiscard]] bool contains(std::uint64_t id) const { return ids_.contains(id); }

 private:
  std::unordered_set<std::uint64_t> ids_;
  std::deque<std::uint64_t> order_;
};

}  // namespace tutti::core
