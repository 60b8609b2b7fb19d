#pragma once

#include <array>
#include <cstdint>
#include <memory_resource>
#include <unordered_map>
#include <unordered_set>

#include "host/transfer.hpp"

namespace tutti::host {

/// A message, or the offer of one, that came before its receive. An eager payload follows it.
struct Early : core::Hook<> {
  int peer = 0;
  Header header{};

  [[nodiscard]] std::byte* payload() noexcept { return reinterpret_cast<std::byte*>(this + 1); }
};

/// Pairs what arrives with what was posted, first in first out. Messages match by group, peer and
/// tag. A collective's traffic matches by group and peer alone, so that a rank which is at another
/// call shows as a mismatch.
class Matcher {
 public:
  Matcher();

  /// Removes and returns the receive that an arrival matches, if one is posted.
  Transfer* take_posted(int peer, const Header& header);
  /// Removes and returns the arrival that a receive matches. Failing that, posts the receive.
  Early* take_early_or_post(Transfer& receive);
  void unpost(Transfer& receive);
  [[nodiscard]] bool expects_any_peer() const noexcept { return any_peer_receives_ != 0; }

  Early& make_early(int peer, const Header& header);
  /// Keeps a complete arrival that no receive has matched.
  void park(Early& early);
  void free(Early& early);

  /// The messages from `peer` that have been matched or parked.
  std::uint64_t arrivals(std::uint64_t group, int peer);
  /// Whether `peer` is waiting for this rank to receive a message.
  bool holds_offer(std::uint64_t group, int peer);

  /// Moves the group's parked arrivals to `parked`. Later ones are not wanted.
  void close(std::uint64_t group, core::List<Early>& parked);
  [[nodiscard]] bool wants(const Header& header) const { return !closed_.contains(header.group); }

 private:
  struct Lane {
    Transfers posted;
    core::List<Early> early;
  };
  struct Mailbox {
    Lane collectives;
    Lane messages;
    std::unordered_map<int, std::uint64_t> arrivals;
  };

  Lane& lane(const Header& header);
  void count_arrival(int peer, const Header& header);

  std::pmr::unsynchronized_pool_resource pool_;
  std::unordered_map<std::uint64_t, Mailbox> mailboxes_;
  std::unordered_set<std::uint64_t> closed_;
  std::size_t any_peer_receives_ = 0;
};

}  // namespace tutti::host
