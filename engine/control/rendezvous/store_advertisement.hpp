#pragma once

#include <string>

#include "control/launch/launch_config.hpp"

namespace tutti::control {

/// Opens a store's socket on a free port, and fills in its advertisement.
core::MaybeError open_advertised_store(const LaunchConfig& config, StoreSocket& socket,
                                       StoreAdvertisement& advertisement);

/// Where to dial from this machine.
std::vector<os::Endpoint> endpoints_to_dial(const StoreAdvertisement& advertisement);

/// At most `StoreAdvertisement::max_bytes`.
std::string write_advertisement(const StoreAdvertisement& advertisement);
/// Returns nothing unless `bytes` starts with a whole advertisement. Later bytes are ignored.
std::optional<StoreAdvertisement> read_advertisement(std::string_view bytes);
/// Whether any release of tutti has written it.
bool is_an_advertisement(std::string_view bytes);
/// The error for an advertisement that `read_advertisement` rejects.
inline constexpr const char* other_advertisement =
    "rank 0's posting is from another tutti release; use one for all ranks";

/// Rank 0 opens a store, and all ranks learn its address through two calls of the user's
/// all-gather, which may block. Sets the locator's `advertisement` and `opened`.
core::MaybeError gather_advertisement(const AllGather& all_gather, LaunchConfig& config);

}  // namespace tutti::control
