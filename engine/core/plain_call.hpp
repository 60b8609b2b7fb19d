#pragma once

#include <cstdint>

#include "core/ops/call.hpp"

namespace tutti::core {

/// The largest buffer of a plain call, in bytes.
inline constexpr std::size_t max_plain_bytes = std::size_t{16} << 10U;

/// Checks the usual small call quickly: a collective of real numbers on host memory, with no
/// layout, owner or rare option. If it returns true, `call` is what `add_call` would make of the
/// request, and the request has no fault. Otherwise the request may still be valid, and needs the
/// full checks. `call` must be new, or from an earlier call of this function.
template <Kind TheKind>
[[gnu::always_inline]] inline bool make_plain_call(const detail::Request& request,
                                                   const Options& options, int rank, int size,
                                                   Call& call) {
  static_assert(TheKind <= Kind::barrier);
  constexpr KindTraits kind = traits(TheKind);
  const int root = kind.root == Root::none ? 0 : request.peer;
  if (options.op > Op::avg || options.after || options.on || options.tag != 0 ||
      options.scale != 1 || options.function || options.timeout.value_or({}).count() < 0 ||
      request.in.owner() || request.out.owner() ||
      (kind.root != Root::none && (root < 0 || root >= size))) {
    return false;
  }
  const bool has_in = kind.in != Shape::unused && (kind.root != Root::in || root == rank);
  const bool has_out = kind.out != Shape::unused && (kind.root != Root::out || root == rank);
  call.kind = TheKind;
  call.type = has_out ? request.out.type() : request.in.type();
  call.op = kind.reduces ? options.op : Op::sum;
  call.peer = root;

  // No address is aligned to 0.
  const std::size_t width = call.type <= DataType::uint16 ? size_of(call.type) : 0;
  const auto ranks = static_cast<std::size_t>(size);
  const auto take = [&]<class Byte>(BufferArg<Byte>& arg, const auto& buffer,
                                    Shape shape) __attribute__((always_inline)) {
    const auto address = reinterpret_cast<std::intptr_t>(buffer.data());
    const std::size_t count = buffer.count();
    arg.data = static_cast<Byte*>(buffer.data());
    arg.count = count;
    arg.each = shape == Shape::equal ? count / ranks : count;
    return buffer.memory() == Memory::host && buffer.type() == call.type &&
           !(kind.reduces && buffer.is_raw()) && address > 0 &&
           (static_cast<std::size_t>(address) & (width - 1)) == 0 && count <= max_plain_bytes &&
           count * width <= max_plain_bytes && (shape == Shape::one || arg.each * ranks == count);
  };
  if (!has_in) call.in = {};
  if (!has_out) call.out = {};
  if (has_in && !take(call.in, request.in, kind.in)) return false;
  if (has_out && !take(call.out, request.out, kind.out)) return false;
  if (!has_in || !has_out) return true;

  const auto in = reinterpret_cast<std::uintptr_t>(call.in.data);
  const auto out = reinterpret_cast<std::uintptr_t>(call.out.data);
  const std::size_t own_block = static_cast<std::size_t>(rank) * call.in.each * width;
  const bool in_place = in + (kind.in == Shape::equal ? own_block : 0) ==
                        out + (kind.out == Shape::equal ? own_block : 0);
  return call.in.each == call.out.each &&
         (in_place || in + (call.in.count * width) <= out || out + (call.out.count * width) <= in);
}

}  // namespace tutti::core
