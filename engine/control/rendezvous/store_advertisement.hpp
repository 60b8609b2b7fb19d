#pragma once

#include <string>

#include "control/launch/launch_config.hpp"

namespace tutti::control {

/// Opens a store on a free port, and says where that is.
core::MaybeError open_posted_store(const LaunchConfig& place, StoreSocket& socket,
                                   StoreAdvertisement& advertisement);

/// Where to dial from this machine.
std::vector<os::Endpoint> endpoints_to_dial(const StoreAdvertisement& advertisement);

/// At most `StoreAdvertisement::max_bytes`.
std::string write_advertisement(const StoreAdvertisement& advertisement);
/// Nothing if it is not a whole one. Bytes after it are ignored.
std::optional<StoreAdvertisement> read_advertisement(std::string_view bytes);
/// Whether any release of tutti has written it.
bool is_an_advertisement(std::string_view bytes);
/// What to say of one that `read_advertisement` does not take.
inline constexpr const char* other_advertisement =
    "rank 0's posting is from another tutti release; use one for all ranks";

/// Rank 0 opens a store, and all learn where through two calls of the user's function. It blocks as
/// that does, and sets the locator's `advertisement` and `opened`.
core::MaybeError gather_advertisement(const AllGather& all_gather, LaunchConfig& place);

}  // namespace tutti::control
