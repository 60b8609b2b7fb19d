#pragma once

#include "control/launch/secret.hpp"
#include "control/launch/store_locator.hpp"
#include "core/util/error_info.hpp"

namespace tutti::cli {

/// Tells the store on another machine that the rendezvous can no longer complete, so that waiting
/// ranks fail without waiting for their timeout. Gives up after two seconds, since the store may be
/// gone too.
void close_remote_store(const control::StoreLocator& locator, const control::Secret& secret,
                        const core::ErrorInfo& cause);

}  // namespace tutti::cli
