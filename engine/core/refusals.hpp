#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <deque>
#include <map>
#include <vector>

#include "core/work_state.hpp"

namespace tutti::core {

/// Names a call to other ranks: a collective by its place in its order, and a message by its place
/// among those to or from its peer.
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
  /// `work` has ended with a refusal. Returns its collectives, of which the other ranks must hear.
  std::vector<CallId> add(const WorkState& work);
  /// Another rank has refused this collective, and `cause` is what that means if this one has not.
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
  /// The messages that are matched in order.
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

  std::map<Queue, Error> messages_;  ///< The first that was refused.
  // These go by Memory.
  std::array<std::deque<std::uint64_t>, 2> collectives_;  ///< The latest that were refused.
  std::array<std::uint64_t, 2> forgotten_{};              ///< Up to here, that is not known.
  std::array<std::map<std::uint64_t, ErrorInfo>, 2> from_peers_;
};

}  // namespace tutti::core
