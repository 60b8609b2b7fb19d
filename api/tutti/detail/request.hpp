#pragma once

#include <cstdint>

#include "tutti/buffer.hpp"
#include "tutti/call_site.hpp"
#include "tutti/options.hpp"

namespace tutti::detail {

/// These values are part of the wire format: add new ones at the end.
enum class Kind : std::uint8_t {
  all_reduce,
  broadcast,
  reduce,
  all_gather,
  reduce_scatter,
  all_to_all,
  gather,
  scatter,
  barrier,
  send,
  recv,
  all_gather_v,
  reduce_scatter_v,
  all_to_all_v,
  gather_v,
  scatter_v,
  connect,
  split,
  scan,
  exclusive_scan,
  allocate_symmetric,
  with_nccl,
};

/// One operation as the caller wrote it, not yet checked.
struct Request {
  Kind kind{};
  ConstBuffer in{};
  const Layout* in_layout = nullptr;
  Buffer out{};
  const Layout* out_layout = nullptr;
  int peer = 0;  ///< The peer of a send or recv, or the root of a collective.
};

}  // namespace tutti::detail
