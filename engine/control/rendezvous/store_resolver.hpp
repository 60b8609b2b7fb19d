#pragma once

#include <optional>
#include <string>
#include <vector>

#include "control/launch/launch_config.hpp"

namespace tutti::control {

/// Finds the endpoints of a job's store. If this rank is to host the store, it also opens the
/// socket and advertises it. For one thread at a time.
class StoreResolver {
 public:
  struct Result {
    std::vector<os::Endpoint> endpoints{};  ///< The store is at one of them, if anywhere.
    std::uint64_t token = 0;
    std::string problem{};  ///< Why there are none, for now.
    /// Fatal. If `endpoints` is set too, another process holds the port that this rank was to host.
    core::MaybeError fault{};
    Secret secret{};  ///< From the advertisement, if that has one.
  };

  explicit StoreResolver(LaunchConfig config);

  /// Whether `look` may wait for a name, a file or another process.
  [[nodiscard]] bool may_block() const;
  Result look();
  /// Resolves the locator's host and ports, which are a store's or torchrun's. It opens nothing.
  [[nodiscard]] Result look_at_address() const;
  /// The socket that `look` has opened, if any. It can be taken once.
  StoreSocket take_socket() { return std::move(socket_); }

 private:
  core::MaybeError open_store();
  core::MaybeError open_at_address();
  Result look_in_file();
  Result look_in_torch_store();
  static Result follow(const std::optional<StoreAdvertisement>& advertisement,
                       std::string_view bytes = {});

  LaunchConfig config_;
  std::optional<os::Endpoint> literal_;  ///< The locator's address, if it needs no DNS query.
  StoreSocket socket_;
  /// Held while this rank hosts the store, so that a later join of this process uses that one.
  os::UniqueFd marker_;
  std::optional<StoreAdvertisement> own_advertisement_;
  bool advertised_ = false;
  bool port_is_taken_ = false;
};

}  // namespace tutti::control
