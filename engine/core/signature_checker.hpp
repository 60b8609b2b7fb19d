#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <vector>

#include "core/signature_report.hpp"
#include "core/util/fifo.hpp"

namespace tutti::core {

/// Checks that a group's ranks make matching NCCL calls, which NCCL does not check. It does no I/O.
/// All but `confirm` need the runtime's lock.
///
/// A send's signature is reported to its receiver. In a small group, a collective's is reported to
/// all ranks. A larger group forms a tree: signatures go up, and the number of collectives that all
/// ranks agree on comes back down.
class SignatureChecker {
 public:
  /// Sends a report to a rank in the group. Reports may be reordered, but none may be lost.
  using Send = std::function<void(int, const SignatureReport&)>;
  static constexpr int max_without_tree = 8;

  explicit SignatureChecker(const GroupInfo& group);

  /// Stages a work's calls. They are reported only after `confirm`, since it may yet be refused.
  void add(const WorkState& work);
  void confirm() noexcept { confirmed_.store(staged_count_, std::memory_order_relaxed); }
  void drop_unconfirmed();
  [[nodiscard]] bool has_unconfirmed() const noexcept { return confirmed_ != staged_count_; }

  /// A work may succeed once `passed` has reached what `added` was just after its `add`.
  [[nodiscard]] std::uint64_t added() const noexcept { return added_; }
  [[nodiscard]] std::uint64_t passed() const noexcept { return passed_; }

  // `flush` and `receive` return a mismatch, if they find one.
  /// Sends the reports of the calls that have been confirmed.
  MaybeError flush(const Send& send);
  MaybeError receive(int member, const SignatureReport& report, const Send& send);

 private:
  /// One rank's reports of one type, put back in order.
  struct Inbox {
    void add(const SignatureReport& report);

    Fifo<SignatureReport> reports;
    std::map<std::uint32_t, SignatureReport> out_of_order;
    std::uint32_t next = 0;
    std::uint64_t compared = 0;
  };
  /// This rank's sends to a peer, or receives from it, and the peer's calls that should match them.
  struct Messages {
    Fifo<Signature> own;
    std::uint64_t count = 0;
    Inbox theirs;
  };
  struct Pair {
    Messages sends;  ///< They are compared only in a strict group.
    Messages receives;
  };
  struct Source {
    int member = 0;
    Inbox inbox{};
  };
  struct Staged {
    SignatureReport report;
    int peer = 0;
  };
  /// A check has passed once `*progress` is greater than `position`.
  struct Check {
    const std::uint64_t* progress;
    std::uint64_t position;
  };

  [[nodiscard]] bool is_tree() const noexcept;
  [[nodiscard]] bool is_awaited(const SignatureReport& report) const noexcept;
  void stage(SignatureReport::Type type, int peer, const Signature& signature,
             std::uint64_t balance = 0);
  void stage_exchange(const WorkState& work, const Call& call);
  MaybeError commit_collective(SignatureReport report, const Send& send);
  MaybeError commit_message(SignatureReport report, int peer, const Send& send);
  MaybeError compare(Messages& messages, int peer, bool own_are_sends);
  MaybeError compare_collectives(const Send& send);
  void tell_children(const Send& send) const;
  void count_passed();

  const GroupInfo& group_;
  int parent_ = -1;              ///< -1 at the root, and without a tree.
  std::vector<Source> sources_;  ///< The children in a tree, or else all other ranks.
  std::map<int, Pair> pairs_;

  /// This rank's collectives from `merged_` on, with the sum of the balances received so far.
  Fifo<SignatureReport> collectives_;
  std::uint64_t merged_ = 0;     ///< Collectives that are the same at all sources.
  std::uint64_t agreed_ = 0;     ///< Those that are the same on all ranks.
  std::uint64_t exchanges_ = 0;  ///< Collectives that NCCL may get as sends and receives.

  std::vector<Staged> staged_;
  std::uint64_t staged_count_ = 0;  ///< Counts flushed reports too.
  std::atomic<std::uint64_t> confirmed_ = 0;
  Fifo<Check> checks_;
  std::uint64_t added_ = 0;
  std::uint64_t passed_ = 0;
};

}  // namespace tutti::core
