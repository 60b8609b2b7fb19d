#pragma once

#include "control/launch/secret.hpp"
#include "control/launch/store_locator.hpp"
#include "core/util/error_info.hpp"

namespace tutti::cli {

/// Tells the store on another machine that no meeting can be complete any more, so that the ranks
/// there do not wait out their deadline. It tries for two seconds, since that may have gone too.
void close_remote_store(const control::StoreLocator& locator, const control::Secret& secret,
                        const core::ErrorInfo& cause);

}  // namespace tutti::cli
