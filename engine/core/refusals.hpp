#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <deque>
#include <map>
#include <vector>

#include "core/work_state.hpp"

namespace tutti::core {

/// Identifies a call to other ranks, by its `Call::number`.
struct CallId {
  Memory memory = Memory::host;
  Kind kind{};
  std::uint64_t number = 0;
};
void fields(auto& wire, CallId& m) { wire(m.memory, m.kind, m.number); }
inline bool is_valid(const CallId& id) { return id.memory <= Memory::device; }

/// Keeps a group's refused calls from changing the meaning of later ones. Needs the lock.
///
/// A collective must be refused by all ranks or by none. And until the program has been told that a
/// message was refused, no later one may take its place.
class Refusals {
 public:
  /// Records a refused work. Returns its collectives, which must be reported to the other ranks.
  std::vector<CallId> add(const WorkState& work);
  /// Another rank has refused this collective. Accepting it here fails the group with `cause`.
  void add_from_peer(const CallId& call, ErrorInfo cause);

  [[nodiscard]] bool holds_messages_back() const noexcept { return !messages_.empty(); }
  /// Why `work` must be refused too, if a message in it would overtake one that was.
  MaybeError check_messages(const WorkState& work);
  /// Whether later messages are held back until the program sees this work's error.
  [[nodiscard]] bool holds_back_for(const WorkState& work) const;

  [[nodiscard]] bool has_peer_refusals() const noexcept {
    return !from_peers_[0].empty() || !from_peers_[1].empty();
  }
  /// The mismatch, if this rank has accepted a collective up to `issued` that another has refused.
  MaybeError compare(Memory memory, std::uint64_t issued);

 private:
  /// Messages with the same Queue are matched in call order.
  struct Queue {
    Memory memory;
    Kind kind;
    int tag;
    int peer;
    auto operator<=>(const Queue&) const = default;
  };
  static Queue queue_of(const WorkState& work, const Call& call) {
    return {work.memory, call.kind, call.tag, call.peer};
  }

  std::map<Queue, Error> messages_;  ///< The error of each queue's first refused message.
  // These are indexed by Memory.
  std::array<std::deque<std::uint64_t>, 2> collectives_;  ///< The latest refused numbers.
  std::array<std::uint64_t, 2> forgotten_{};  ///< The highest number dropped from those.
  std::array<std::map<std::uint64_t, ErrorInfo>, 2> from_peers_;
};

}  // namespace tutti::core
