#pragma once

#include <concepts>
#include <utility>

#include "tutti/buffer.hpp"
#include "tutti/detail/request.hpp"
#include "tutti/options.hpp"

namespace tutti::detail {

/// Saves building an Options for each call, which in a coroutine costs a tenth of a small one.
inline constexpr Options default_options{};

/// The operations shared by Group, where each returns a Work, and Batch, where each returns the
/// batch. Ranks are relative to the group, and n is the group's size. The buffers of a call must
/// have the same data type and kind of memory, must stay valid until the work ends, and may overlap
/// only where stated.
template <class Self, class Result>
class Operations {
 public:
  /// Replaces `buffer` on every rank with the element-wise reduction of all ranks' buffers.
  Result all_reduce(const Buffer& buffer, const Options& options = default_options,
                    CallSite where = CallSite::current()) const& {
    return issue({.kind = Kind::all_reduce, .in = buffer, .out = buffer}, options, where);
  }

  /// Reduces all ranks' `in` into every rank's `out`. It is a template so that the `{}` in
  /// `all_reduce(buffer, {})` means default options.
  template <std::convertible_to<Buffer> Out>
  Result all_reduce(const ConstBuffer& in, Out&& out, const Options& options = default_options,
                    CallSite where = CallSite::current()) const& {
    return issue({.kind = Kind::all_reduce, .in = in, .out = std::forward<Out>(out)}, options,
                 where);
  }

  /// Copies the root's `buffer` into everyone else's.
  Result broadcast(const Buffer& buffer, int root, const Options& options = default_options,
                   CallSite where = CallSite::current()) const& {
    return issue({.kind = Kind::broadcast, .in = buffer, .out = buffer, .peer = root}, options,
                 where);
  }

  /// Reduces into the root's `out`, which may be its `in`. Other ranks' `out` is ignored.
  Result reduce(const ConstBuffer& in, const Buffer& out, int root,
                const Options& options = default_options,
                CallSite where = CallSite::current()) const& {
    return issue({.kind = Kind::reduce, .in = in, .out = out, .peer = root}, options, where);
  }

  /// Rank r gets the reduction of the `in` of ranks 0 to r. `out` may be `in`.
  Result scan(const ConstBuffer& in, const Buffer& out, const Options& options = default_options,
              CallSite where = CallSite::current()) const& {
    return issue({.kind = Kind::scan, .in = in, .out = out}, options, where);
  }

  /// Like `scan`, but without this rank's own `in`. Rank 0 gets the op's identity, such as 0 for
  /// `sum`; with a `function`, its `out` is left as it is.
  Result exclusive_scan(const ConstBuffer& in, const Buffer& out,
                        const Options& options = default_options,
                        CallSite where = CallSite::current()) const& {
    return issue({.kind = Kind::exclusive_scan, .in = in, .out = out}, options, where);
  }

  /// `out` receives n blocks, one from each rank. `in` may be this rank's block of `out`.
  Result all_gather(const ConstBuffer& in, const Buffer& out,
                    const Options& options = default_options,
                    CallSite where = CallSite::current()) const& {
    return issue({.kind = Kind::all_gather, .in = in, .out = out}, options, where);
  }

  /// `in` has n blocks, and rank r gets the reduction of block r. `out` may be that block of `in`.
  Result reduce_scatter(const ConstBuffer& in, const Buffer& out,
                        const Options& options = default_options,
                        CallSite where = CallSite::current()) const& {
    return issue({.kind = Kind::reduce_scatter, .in = in, .out = out}, options, where);
  }

  /// Block r of `in` goes to rank r, and block r of `out` comes from it. `out` may be `in`.
  Result all_to_all(const ConstBuffer& in, const Buffer& out,
                    const Options& options = default_options,
                    CallSite where = CallSite::current()) const& {
    return issue({.kind = Kind::all_to_all, .in = in, .out = out}, options, where);
  }

  /// Like `all_gather`, but only the root receives the blocks. Other ranks' `out` is ignored.
  Result gather(const ConstBuffer& in, const Buffer& out, int root,
                const Options& options = default_options,
                CallSite where = CallSite::current()) const& {
    return issue({.kind = Kind::gather, .in = in, .out = out, .peer = root}, options, where);
  }

  /// Rank r gets block r of the root's `in`; the root's `out` may be its own block.
  /// Other ranks' `in` is ignored.
  Result scatter(const ConstBuffer& in, const Buffer& out, int root,
                 const Options& options = default_options,
                 CallSite where = CallSite::current()) const& {
    return issue({.kind = Kind::scatter, .in = in, .out = out, .peer = root}, options, where);
  }

  /// Ends once every rank has called it. A host collective: it does not wait for the GPU.
  Result barrier(const Options& options = default_options,
                 CallSite where = CallSite::current()) const& {
    return issue({.kind = Kind::barrier}, options, where);
  }

  /// Success means that `buffer` can be reused, not that the peer has received the message.
  Result send(const ConstBuffer& buffer, int peer, const Options& options = default_options,
              CallSite where = CallSite::current()) const& {
    return issue({.kind = Kind::send, .in = buffer, .peer = peer}, options, where);
  }

  /// On host memory, `peer` may be `any_peer` and `buffer` may be larger than the message.
  Result recv(const Buffer& buffer, int peer, const Options& options = default_options,
              CallSite where = CallSite::current()) const& {
    return issue({.kind = Kind::recv, .out = buffer, .peer = peer}, options, where);
  }

  // The `_v` forms allow blocks of different sizes. Each Layout describes the buffer before it.

  Result all_gather_v(const ConstBuffer& in, const Buffer& out, const Layout& layout,
                      const Options& options = default_options,
                      CallSite where = CallSite::current()) const& {
    return issue({.kind = Kind::all_gather_v, .in = in, .out = out, .out_layout = &layout}, options,
                 where);
  }

  Result reduce_scatter_v(const ConstBuffer& in, const Layout& layout, const Buffer& out,
                          const Options& options = default_options,
                          CallSite where = CallSite::current()) const& {
    return issue({.kind = Kind::reduce_scatter_v, .in = in, .in_layout = &layout, .out = out},
                 options, where);
  }

  /// `out` may be `in` if the two layouts are equal.
  Result all_to_all_v(const ConstBuffer& in, const Layout& in_layout, const Buffer& out,
                      const Layout& out_layout, const Options& options = default_options,
                      CallSite where = CallSite::current()) const& {
    return issue({Kind::all_to_all_v, in, &in_layout, out, &out_layout}, options, where);
  }

  Result gather_v(const ConstBuffer& in, const Buffer& out, const Layout& layout, int root,
                  const Options& options = default_options,
                  CallSite where = CallSite::current()) const& {
    return issue({Kind::gather_v, in, {}, out, &layout, root}, options, where);
  }

  Result scatter_v(const ConstBuffer& in, const Layout& layout, const Buffer& out, int root,
                   const Options& options = default_options,
                   CallSite where = CallSite::current()) const& {
    return issue({Kind::scatter_v, in, &layout, out, {}, root}, options, where);
  }

 private:
  friend Self;
  Operations() = default;

  Result issue(const Request& request, const Options& options, CallSite where) const {
    return static_cast<const Self&>(*this).accept(request, options, where);
  }
};

}  // namespace tutti::detail
