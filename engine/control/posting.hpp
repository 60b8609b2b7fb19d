#pragma once

#include <string>

#include "control/placement.hpp"

namespace tutti::control {

/// Opens a store on a free port, and says where that is.
core::Fault open_posted_store(const Placement& place, StoreSocket& socket, Posting& posting);

/// Where to dial from this machine.
std::vector<os::Endpoint> directions_from(const Posting& posting);

/// At most `Posting::most_bytes`.
std::string write_posting(const Posting& posting);
/// Nothing if it is not a whole one. Bytes after it are ignored.
std::optional<Posting> read_posting(std::string_view bytes);
/// Whether any release of tutti has written it.
bool is_a_posting(std::string_view bytes);
/// What to say of one that `read_posting` does not take.
inline constexpr const char* other_posting =
    "rank 0's posting is from another tutti release; use one for all ranks";

/// Rank 0 opens a store, and all learn where through two calls of the user's function. It blocks as
/// that does, and sets the venue's `posting` and `opened`.
core::Fault gather_posting(const AllGather& all_gather, Placement& place);

}  // namespace tutti::control
