#pragma once

#include <concepts>
#include <utility>

#include "tutti/operations.hpp"

namespace tutti::detail {

/// Overloads of the operations for a temporary Batch. A chain of calls does nothing unless it ends
/// in `start` or `plan`, so these are [[nodiscard]].
template <class Self>
class ChainedOperations {
 public:
  [[nodiscard]] Self&& all_reduce(const Buffer& buffer, const Options& options = {},
                                  CallSite where = CallSite::current()) && {
    return chain(self().all_reduce(buffer, options, where));
  }
  template <std::convertible_to<Buffer> Out>
  [[nodiscard]] Self&& all_reduce(const ConstBuffer& in, Out&& out, const Options& options = {},
                                  CallSite where = CallSite::current()) && {
    return chain(self().all_reduce(in, std::forward<Out>(out), options, where));
  }
  [[nodiscard]] Self&& broadcast(const Buffer& buffer, int root, const Options& options = {},
                                 CallSite where = CallSite::current()) && {
    return chain(self().broadcast(buffer, root, options, where));
  }
  [[nodiscard]] Self&& reduce(const ConstBuffer& in, const Buffer& out, int root,
                              const Options& options = {},
                              CallSite where = CallSite::current()) && {
    return chain(self().reduce(in, out, root, options, where));
  }
  [[nodiscard]] Self&& scan(const ConstBuffer& in, const Buffer& out, const Options& options = {},
                            CallSite where = CallSite::current()) && {
    return chain(self().scan(in, out, options, where));
  }
  [[nodiscard]] Self&& exclusive_scan(const ConstBuffer& in, const Buffer& out,
                                      const Options& options = {},
                                      CallSite where = CallSite::current()) && {
    return chain(self().exclusive_scan(in, out, options, where));
  }
  [[nodiscard]] Self&& all_gather(const ConstBuffer& in, const Buffer& out,
                                  const Options& options = {},
                                  CallSite where = CallSite::current()) && {
    return chain(self().all_gather(in, out, options, where));
  }
  [[nodiscard]] Self&& reduce_scatter(const ConstBuffer& in, const Buffer& out,
                                      const Options& options = {},
                                      CallSite where = CallSite::current()) && {
    return chain(self().reduce_scatter(in, out, options, where));
  }
  [[nodiscard]] Self&& all_to_all(const ConstBuffer& in, const Buffer& out,
                                  const Options& options = {},
                                  CallSite where = CallSite::current()) && {
    return chain(self().all_to_all(in, out, options, where));
  }
  [[nodiscard]] Self&& gather(const ConstBuffer& in, const Buffer& out, int root,
                              const Options& options = {},
                              CallSite where = CallSite::current()) && {
    return chain(self().gather(in, out, root, options, where));
  }
  [[nodiscard]] Self&& scatter(const ConstBuffer& in, const Buffer& out, int root,
                               const Options& options = {},
                               CallSite where = CallSite::current()) && {
    return chain(self().scatter(in, out, root, options, where));
  }
  [[nodiscard]] Self&& barrier(const Options& options = {},
                               CallSite where = CallSite::current()) && {
    return chain(self().barrier(options, where));
  }
  [[nodiscard]] Self&& send(const ConstBuffer& buffer, int peer, const Options& options = {},
                            CallSite where = CallSite::current()) && {
    return chain(self().send(buffer, peer, options, where));
  }
  [[nodiscard]] Self&& recv(const Buffer& buffer, int peer, const Options& options = {},
                            CallSite where = CallSite::current()) && {
    return chain(self().recv(buffer, peer, options, where));
  }
  [[nodiscard]] Self&& all_gather_v(const ConstBuffer& in, const Buffer& out, const Layout& layout,
                                    const Options& options = {},
                                    CallSite where = CallSite::current()) && {
    return chain(self().all_gather_v(in, out, layout, options, where));
  }
  [[nodiscard]] Self&& reduce_scatter_v(const ConstBuffer& in, const Layout& layout,
                                        const Buffer& out, const Options& options = {},
                                        CallSite where = CallSite::current()) && {
    return chain(self().reduce_scatter_v(in, layout, out, options, where));
  }
  [[nodiscard]] Self&& all_to_all_v(const ConstBuffer& in, const Layout& in_layout,
                                    const Buffer& out, const Layout& out_layout,
                                    const Options& options = {},
                                    CallSite where = CallSite::current()) && {
    return chain(self().all_to_all_v(in, in_layout, out, out_layout, options, where));
  }
  [[nodiscard]] Self&& gather_v(const ConstBuffer& in, const Buffer& out, const Layout& layout,
                                int root, const Options& options = {},
                                CallSite where = CallSite::current()) && {
    return chain(self().gather_v(in, out, layout, root, options, where));
  }
  [[nodiscard]] Self&& scatter_v(const ConstBuffer& in, const Layout& layout, const Buffer& out,
                                 int root, const Options& options = {},
                                 CallSite where = CallSite::current()) && {
    return chain(self().scatter_v(in, layout, out, root, options, where));
  }

 private:
  friend Self;
  ChainedOperations() = default;

  [[nodiscard]] const Self& self() const { return static_cast<const Self&>(*this); }
  Self&& chain(const Self& /*itself*/) { return static_cast<Self&&>(*this); }
};

}  // namespace tutti::detail
