#pragma once

#include <tutti/tutti.hpp>

#include "operation.hpp"

namespace bench {

/// An operation's arguments. A broadcast is in `out`.
struct Arguments {
  tutti::ConstBuffer in;
  tutti::Buffer out;
  tutti::Layout layout{};
};

/// Makes any call but sendrecv on a Group or a Batch.
template <class Target>
decltype(auto) call(const Target& target, const Operation& operation, const Arguments& arguments,
                    const tutti::Options& options) {
  const auto& [in, out, layout] = arguments;
  const int root = operation.root;
  switch (operation.kind) {
    case Kind::all_reduce: return target.all_reduce(in, out, options);
    case Kind::broadcast: return target.broadcast(out, root, options);
    case Kind::reduce: return target.reduce(in, out, root, options);
    case Kind::all_gather: return target.all_gather(in, out, options);
    case Kind::reduce_scatter: return target.reduce_scatter(in, out, options);
    case Kind::all_to_all: return target.all_to_all(in, out, options);
    case Kind::gather: return target.gather(in, out, root, options);
    case Kind::scatter: return target.scatter(in, out, root, options);
    case Kind::all_gather_v: return target.all_gather_v(in, out, layout, options);
    case Kind::reduce_scatter_v: return target.reduce_scatter_v(in, layout, out, options);
    case Kind::all_to_all_v: return target.all_to_all_v(in, layout, out, layout, options);
    case Kind::gather_v: return target.gather_v(in, out, layout, root, options);
    case Kind::scatter_v: return target.scatter_v(in, layout, out, root, options);
    default: return target.barrier(options);
  }
}

inline void add_call(const tutti::Batch& batch, const Operation& operation,
                     const Arguments& arguments, const tutti::Options& options = {}) {
  if (operation.kind == Kind::sendrecv) {
    batch.send(arguments.in, operation.next()).recv(arguments.out, operation.previous());
  } else {
    call(batch, operation, arguments, options);
  }
}

inline tutti::Work start_call(const tutti::Group& group, const Operation& operation,
                              const Arguments& arguments,
                              const tutti::Options& options = tutti::detail::default_options) {
  if (operation.kind != Kind::sendrecv) return call(group, operation, arguments, options);
  const tutti::Batch batch = group.batch();
  add_call(batch, operation, arguments);
  return batch.start(options);
}

}  // namespace bench
