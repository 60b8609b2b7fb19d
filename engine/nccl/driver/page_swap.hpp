#pragma once

#include "nccl/driver/libraries.hpp"

namespace tutti::nccl {

/// Exchanges the pages behind two equal allocations of `ncclMemAlloc`. Nothing may be using either.
CUresult swap_pages(const Libraries& api, void* one, void* other);

}  // namespace tutti::nccl
