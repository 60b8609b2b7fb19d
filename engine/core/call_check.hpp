#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <functional>
#include <vector>

#include "core/signature.hpp"

namespace tutti::core {

/// What a rank tells a neighbour in the tree of a CallCheck.
struct CheckNote {
  std::uint64_t group = 0;
  std::uint64_t first = 0;  ///< How many calls came before `calls`.
  std::vector<Signature> calls{};
  /// Upward: how many calls the sender's subtree agrees on. Downward: the whole group.
  std::uint64_t agreed = 0;
  bool urgent = false;  ///< Every rank should send what it has now.
};

void fields(auto& wire, CheckNote& m) { wire(m.group, m.first, m.calls, m.agreed, m.urgent); }

/// Compares the collectives that a group's ranks give to NCCL, which does not do so itself.
///
/// The ranks form a tree. Each sends its signatures to its parent, in batches, and how far all
/// agree goes up and comes down again. It does no I/O. All but `confirm` need the runtime's lock.
class CallCheck {
 public:
  /// Takes a rank in the group.
  using Send = std::function<void(int, const CheckNote&)>;

  explicit CallCheck(const GroupInfo& group);

  /// A call counts only once it is confirmed, since it may yet be refused.
  void add(const WorkState& work);
  void confirm() noexcept { confirmed_.store(added_, std::memory_order_relaxed); }
  void drop_unconfirmed();

  [[nodiscard]] bool has_unconfirmed() const noexcept { return confirmed_ != added_; }
  [[nodiscard]] std::uint64_t added() const noexcept { return added_; }
  /// The calls that are known to be the same on all ranks.
  [[nodiscard]] std::uint64_t agreed() const noexcept { return agreed_; }
  /// Enough has gathered that it should not wait for the next heartbeat.
  [[nodiscard]] bool has_full_batch() const noexcept { return added_ - sent_ >= 2048; }

  // These return a mismatch, if they find one.
  Fault flush(const Send& send, bool urgent);
  Fault receive(int member, const CheckNote& note, const Send& send);
  /// Notes may have been lost.
  void start_over() noexcept;

 private:
  struct Child {
    int member = 0;
    std::deque<Signature> waiting{};
    std::uint64_t compared = 0;
    std::uint64_t agreed = 0;
    std::uint64_t told = 0;
  };

  Fault compare(Child& child, std::uint64_t confirmed);
  Fault advance(const Send& send, bool urgent, int source);

  const GroupInfo& group_;
  int parent_;  ///< -1 at the root.
  std::vector<Child> children_;
  std::vector<Signature> own_;  ///< From `agreed_` on.
  /// `agreed_ + own_.size()`, for `confirm`, which cannot read those without the lock.
  std::uint64_t added_ = 0;
  std::atomic<std::uint64_t> confirmed_ = 0;
  std::uint64_t sent_ = 0;
  std::uint64_t reported_ = 0;
  std::uint64_t agreed_ = 0;
};

}  // namespace tutti::core
