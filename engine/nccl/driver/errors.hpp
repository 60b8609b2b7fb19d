#pragma once

#include <string_view>

namespace tutti::nccl {

/// Whether the text that goes with an ncclSystemError says that this rank lacks a resource. NCCL
/// uses the same code for a socket that a peer has closed.
bool is_own_system_error(std::string_view text);

}  // namespace tutti::nccl
