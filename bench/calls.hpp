#pragma once

#include <tutti/tutti.hpp>

#include "operation.hpp"

namespace bench {

inline tutti::Work start_call(const tutti::Group& group, const Operation& operation,
                              const tutti::ConstBuffer& in, const tutti::Buffer& out,
                              const tutti::Options& options = {}) {
  switch (operation.kind) {
    case Kind::all_reduce: return group.all_reduce(in, out, options);
    case Kind::broadcast: return group.broadcast(out, 0, options);
    case Kind::all_gather: return group.all_gather(in, out, options);
    case Kind::reduce_scatter: return group.reduce_scatter(in, out, options);
    case Kind::all_to_all: return group.all_to_all(in, out, options);
    case Kind::sendrecv: break;
  }
  return group.batch().send(in, operation.next()).recv(out, operation.previous()).start(options);
}

}  // namespace bench
