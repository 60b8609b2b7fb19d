#pragma once

#include <optional>
#include <string>
#include <vector>

#include "control/launch/launch_config.hpp"

namespace tutti::control {

/// One rank's search for its job's store. If that rank is to host it, the search opens it and makes
/// it known. For one thread at a time.
class StoreResolver {
 public:
  struct Result {
    std::vector<os::Endpoint> endpoints{};  ///< The store is at one of them, if anywhere.
    std::uint64_t token = 0;
    std::string problem{};  ///< Why there are none, for now.
    /// Why there never will be. With `endpoints`, something else listens there, where this rank was
    /// to host.
    core::MaybeError fault{};
    Secret secret{};  ///< One that has been posted.
  };

  explicit StoreResolver(LaunchConfig place);

  /// Whether `look` may wait for a name, a file or another process.
  [[nodiscard]] bool may_block() const;
  Result look();
  /// Where the locator's host and ports lead, be that a store or torchrun's agent. It opens
  /// nothing.
  [[nodiscard]] Result look_at_address() const;
  /// What a look has opened, once.
  StoreSocket take_socket() { return std::move(socket_); }

 private:
  core::MaybeError open_store();
  core::MaybeError open_at_address();
  Result look_in_file();
  Result look_in_torch_store();
  static Result follow(const std::optional<StoreAdvertisement>& advertisement,
                       std::string_view bytes = {});

  LaunchConfig place_;
  std::optional<os::Endpoint> literal_;  ///< The locator's host and port, if that takes no look-up.
  StoreSocket socket_;
  /// Held while this rank hosts the store, so that a later join of this process uses that one.
  os::UniqueFd marker_;
  std::optional<StoreAdvertisement> own_;
  bool posted_ = false;
  bool is_taken_ = false;
};

}  // namespace tutti::control
