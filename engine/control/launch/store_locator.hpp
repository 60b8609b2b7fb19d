#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "control/launch/secret.hpp"
#include "control/protocol/serialize.hpp"
#include "os/machine.hpp"
#include "os/net/endpoint.hpp"
#include "os/unique_fd.hpp"

namespace tutti::control {

/// Where rank 0 has opened a store on a port of its own choice.
struct StoreAdvertisement {
  static constexpr std::size_t max_addresses = 16;
  static constexpr std::size_t max_bytes = 512;

  std::uint64_t token = 0;
  os::Machine machine{};
  os::Endpoint from_inside{};  ///< For ranks on its machine.
  std::vector<os::Endpoint> from_outside{};
  /// Made by rank 0 if the job has none. It is written after the other fields, so that a release
  /// without it can still read those.
  std::string secret{};
};

void fields(auto& wire, StoreAdvertisement& m) {
  wire(m.token, m.machine, m.from_inside, m.from_outside);
}

/// A socket that listens, and has no RendezvousServer yet.
struct StoreSocket {
  os::UniqueFd listener;
  /// If not 0, the store turns away clients that look for another.
  std::uint64_t token = 0;
  /// Bound to the wildcard address. The store rebinds to one address if all ranks are on its
  /// machine and have dialed that address.
  bool may_rebind = false;
  Secret secret{};  ///< The one in its advertisement, if any.
  /// Set if rank 0 hosts it: the `PeerInfo::launch` of that rank.
  std::optional<std::uint64_t> hosts_launch{};
};

/// How the ranks of a job find their store.
struct StoreLocator {
  enum class Kind : std::uint8_t {
    address,      ///< At `host`, on one of `ports` ports starting from `port`.
    local,        ///< At the local endpoint that `token` names.
    torch_store,  ///< Advertised under `name` in torchrun's store at `host` and `port`.
    file,         ///< Advertised in the file `name`.
    gathered,     ///< Advertised through the user's all-gather.
  };

  Kind kind = Kind::address;
  std::string host{};
  std::uint16_t port = 0;
  int ports = 1;
  std::string name{};
  std::uint64_t token = 0;
  StoreAdvertisement advertisement{};
  std::shared_ptr<StoreSocket> opened{};  ///< For `gathered`, on rank 0.

  /// Whether what is found there may be left from an earlier attempt, and be replaced.
  [[nodiscard]] bool may_be_stale() const {
    return kind == Kind::torch_store || kind == Kind::file;
  }
  /// "the store at node1:29500".
  [[nodiscard]] std::string describe() const;
};

}  // namespace tutti::control
