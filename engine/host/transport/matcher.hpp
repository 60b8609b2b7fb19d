#pragma once

#include <cstdint>
#include <memory_resource>
#include <unordered_map>
#include <utility>

#include "core/util/hash.hpp"
#include "core/util/recent_ids.hpp"
#include "host/transport/transfer.hpp"

namespace tutti::host {

struct FromAnyPeer;

/// An eager message or an RTS that arrived before its receive. Its payload follows it in memory.
struct UnexpectedMessage : core::Hook<>, core::Hook<FromAnyPeer> {
  int peer = 0;
  FrameHeader header{};
  std::uint64_t rts_id = 0;

  [[nodiscard]] std::byte* payload() noexcept { return reinterpret_cast<std::byte*>(this + 1); }
};

/// The posted-receive and unexpected-message queues. Matching is first in, first out, and takes
/// constant time. Point-to-point messages match by group, peer and tag. Collective messages match
/// by group and peer alone, so that a rank that is in a different call is detected as a mismatch.
class Matcher {
 public:
  explicit Matcher(std::pmr::memory_resource& pool)
      : pool_(pool), queues_(&pool), by_group_(&pool) {}

  /// Removes and returns the receive that an arrival matches, if one is posted.
  Transfer* take_posted(int peer, const FrameHeader& header);
  /// Removes and returns the unexpected message that `receive` matches. If there is none, posts the
  /// receive and returns null.
  UnexpectedMessage* take_unexpected_or_post(Transfer& receive);
  void unpost(Transfer& receive);
  /// Whether all links should be read: for a receive from any peer, or after `set_reading_all`.
  [[nodiscard]] bool reads_all_links() const noexcept {
    return any_peer_receives_ != 0 || reading_all_;
  }
  void set_reading_all(bool reading_all) noexcept { reading_all_ = reading_all; }

  UnexpectedMessage& make_unexpected(int peer, const FrameHeader& header);
  /// Queues a fully read message that no receive has matched.
  void enqueue_unexpected(UnexpectedMessage& unexpected);
  void free(UnexpectedMessage& unexpected);

  /// How many point-to-point messages have arrived from `peer`, matched or not.
  std::uint64_t arrivals(std::uint64_t group, int peer);
  /// Records that `peer` has left the group after sending `count` messages.
  void expect_last(std::uint64_t group, int peer, std::uint64_t count) {
    queue_for({group, peer}).last = count;
  }
  /// Whether the last message of a departed peer has arrived since the previous call.
  bool last_message_arrived() noexcept { return std::exchange(last_message_arrived_, false); }
  /// Whether `peer` has sent an RTS for a point-to-point message that no receive has matched.
  [[nodiscard]] bool has_unexpected_rts(std::uint64_t group, int peer) const;

  /// Moves the group's unexpected messages to `unmatched`. From then on, `wants` rejects the group.
  void close(std::uint64_t group, core::List<UnexpectedMessage>& unmatched);
  /// Frees all unexpected messages from `peer`.
  void drop_arrivals_from(int peer);
  [[nodiscard]] bool wants(const FrameHeader& header) const {
    return !closed_.contains(header.group);
  }

 private:
  struct Key {
    static constexpr std::int64_t collectives = INT64_MIN;

    Key(std::uint64_t group, int peer) : group(group), peer(peer) {}
    Key(int peer, const FrameHeader& header) : Key(header.group, peer) {
      if (core::is_message(header.kind)) tag = header.tag;
    }
    bool operator==(const Key&) const = default;

    std::uint64_t group;
    int peer;
    std::int64_t tag = collectives;
  };
  struct Hash {
    std::size_t operator()(const Key& key) const noexcept {
      return core::mix(key.group + static_cast<std::uint64_t>(key.peer), key.tag);
    }
  };
  struct MatchQueue : core::Hook<> {
    explicit MatchQueue(const Key& key) : key(key) {}

    Key key;
    Transfers posted;
    core::List<UnexpectedMessage> unexpected;
    /// Used in the queue of `any_peer`: the unexpected messages with this tag, from all peers.
    core::List<UnexpectedMessage, FromAnyPeer> from_any_peer;
    // Used in a peer's queue for collectives: how many point-to-point messages have arrived from
    // it, and how many it sent in total if it has left.
    std::uint64_t arrivals = 0;
    std::uint64_t last = 0;
  };

  /// Creates the queue if it is missing, which may erase other queues that are empty.
  MatchQueue& queue_for(const Key& key);
  Transfer* first_posted(const Key& key);
  void count_arrival(int peer, const FrameHeader& header);

  std::pmr::memory_resource& pool_;
  std::pmr::unordered_map<Key, MatchQueue, Hash> queues_;
  std::pmr::unordered_map<std::uint64_t, core::List<MatchQueue>> by_group_;
  std::size_t sweep_at_ = 0;
  core::RecentIds closed_;
  std::size_t any_peer_receives_ = 0;
  std::uint64_t last_sequence_ = 0;
  bool reading_all_ = false;
  bool last_message_arrived_ = false;
};

}  // namespace tutti::host
