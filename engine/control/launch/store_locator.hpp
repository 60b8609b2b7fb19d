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
  /// One that rank 0 has made for a job that has none. It follows the fields, since a release that
  /// lacks it must read those.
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
  /// It listens on all addresses only for want of knowing better, and so withdraws to one if all
  /// ranks are on its machine and have come by that.
  bool may_withdraw = false;
  Secret secret{};  ///< One that has been posted with it.
  /// Set if rank 0 hosts it: the `PeerInfo::launch` of that rank.
  std::optional<std::uint64_t> hosts_launch{};
};

/// How the ranks of a job find their store.
struct StoreLocator {
  enum class Kind : std::uint8_t {
    address,      ///< It is at `host`, on one of `ports` ports from `port` on.
    local,        ///< It is at the local endpoint that `token` names.
    torch_store,  ///< Its StoreAdvertisement is in torchrun's store at `host` and `port`, under
                  ///< `name`.
    file,         ///< Its StoreAdvertisement is in the file `name`.
    gathered,     ///< Its StoreAdvertisement has come through the user's all-gather.
  };

  Kind kind = Kind::address;
  std::string host{};
  std::uint16_t port = 0;
  int ports = 1;
  std::string name{};
  std::uint64_t token = 0;
  StoreAdvertisement advertisement{};
  std::shared_ptr<StoreSocket> opened{};  ///< With a gathered StoreAdvertisement, on rank 0.

  /// Whether what is found there may be left from an earlier attempt, and be replaced.
  [[nodiscard]] bool may_be_stale() const {
    return kind == Kind::torch_store || kind == Kind::file;
  }
  /// "the store at node1:29500".
  [[nodiscard]] std::string describe() const;
};

}  // namespace tutti::control
