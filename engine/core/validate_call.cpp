#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <utility>

#include "core/group_state.hpp"
#include "core/ops/scalar.hpp"
#include "core/validate.hpp"

namespace tutti::core {
namespace {

using namespace std::string_view_literals;

/// One buffer argument of a request, with how this rank uses it.
struct Argument {
  std::string_view name;
  Shape shape;
  const void* data;
  std::size_t count;
  DataType type;
  Memory memory;
  bool is_raw;
  std::size_t width;  ///< Of an element.
  const Layout* layout;

  [[nodiscard]] bool used() const { return shape != Shape::unused; }
  [[nodiscard]] bool divided() const { return shape == Shape::equal || shape == Shape::layout; }
  /// A default Buffer, which says nothing about the type or the memory.
  [[nodiscard]] bool blank() const {
    return !used() ||
           (data == nullptr && count == 0 && type == DataType::uint8 && memory == Memory::host);
  }
  [[nodiscard]] std::uintptr_t begin() const { return reinterpret_cast<std::uintptr_t>(data); }
  [[nodiscard]] std::uintptr_t end() const { return begin() + (count * width); }
  [[nodiscard]] std::string type_name() const { return core::type_name(type, width); }
};

[[gnu::always_inline]] inline Argument argument(std::string_view name, Shape shape,
                                                const auto& buffer, const Layout* layout) {
  return {name,          shape,           buffer.data(),   buffer.count(),
          buffer.type(), buffer.memory(), buffer.is_raw(), buffer.element_size(),
          layout};
}

[[gnu::always_inline]] inline MaybeError check_buffer(const Argument& buffer) {
  if (buffer.width == 0)
    return invalid("{} has type {}; give a DataType", buffer.name, buffer.type);
  if (buffer.type == DataType::opaque && !buffer.is_raw) {
    return invalid(
        "{} has type opaque, which does not give an element's size; make it from a typed pointer",
        buffer.name);
  }
  if (buffer.memory != Memory::host && buffer.memory != Memory::device) {
    return invalid("{} has memory {}; give Memory::host or device", buffer.name, buffer.memory);
  }
  std::ptrdiff_t bytes = 0;
  if (__builtin_mul_overflow(buffer.count, buffer.width, &bytes) || buffer.end() < buffer.begin()) {
    return invalid(
        "{} has {} elements of {}, which overflows a size in bytes; check how the count was "
        "computed",
        buffer.name, buffer.count, buffer.type_name());
  }
  if (buffer.count == 0) return {};
  if (buffer.data == nullptr) {
    return invalid("{} is a null pointer with {} elements; allocate it first", buffer.name,
                   buffer.count);
  }
  if (const std::size_t alignment = alignment_of(buffer.type);
      (buffer.begin() & (alignment - 1)) != 0) {
    return invalid("{} is at {}; align it to the {} bytes of {}", buffer.name, buffer.data,
                   alignment, buffer.type);
  }
  return {};
}

MaybeError copy_layout(WorkState& work, const Argument& buffer) {
  const auto size = static_cast<std::size_t>(work.group->size());
  const auto& [counts, offsets] = *buffer.layout;
  if (counts.size() != size || (!offsets.empty() && offsets.size() != size)) {
    return invalid(
        "the layout of {} has {} counts and {} offsets; give one for each of the {} ranks",
        buffer.name, counts.size(), offsets.size(), size);
  }
  for (std::size_t rank = 0, next = 0; rank < size; ++rank) {
    const Block block{offsets.empty() ? next : offsets[rank], counts[rank]};
    if (block.offset > buffer.count || block.count > buffer.count - block.offset) {
      return invalid(
          "the layout gives rank {} {} elements at offset {}, but {} has {}; enlarge the buffer or "
          "correct the layout",
          rank, static_cast<std::ptrdiff_t>(block.count), static_cast<std::ptrdiff_t>(block.offset),
          buffer.name, buffer.count);
    }
    work.blocks.push_back(block);
    next = block.offset + block.count;
  }
  return {};
}

MaybeError check_disjoint(WorkState& work, std::size_t layout, std::string_view name) {
  work.scratch.clear();
  for (const Block& block :
       std::span(work.blocks).subspan(layout, static_cast<std::size_t>(work.group->size()))) {
    if (block.count != 0) work.scratch.push_back(block);
  }
  std::ranges::sort(work.scratch, {}, &Block::offset);
  const auto clash = std::ranges::adjacent_find(
      work.scratch, [](const Block& a, const Block& b) { return a.offset + a.count > b.offset; });
  if (clash == work.scratch.end()) return {};
  return invalid("the blocks at offsets {} and {} of {} overlap; give each rank its own part",
                 clash[0].offset, clash[1].offset, name);
}

template <class Byte>
MaybeError fill_buffer_arg(WorkState& work, BufferArg<Byte>& arg, Byte* data,
                           const Argument& buffer) {
  if (!buffer.used()) return {};
  if (MaybeError fault = check_buffer(buffer)) return fault;
  arg.data = data;
  arg.count = arg.each = buffer.count;
  if (buffer.shape == Shape::equal) {
    arg.each = buffer.count / static_cast<std::size_t>(work.group->size());
  } else if (buffer.shape == Shape::layout) {
    arg.layout = work.blocks.size();
    return copy_layout(work, buffer);
  }
  return {};
}

MaybeError check_sizes(const WorkState& work, const Call& call, const Argument& in,
                       const Argument& out) {
  const GroupState& group = *work.group;
  const auto size = static_cast<std::size_t>(group.size());
  if (in.shape == Shape::layout || out.shape == Shape::layout) {
    const std::size_t gives = in.divided() ? work.block(call.in, group.rank).count : in.count;
    const std::size_t takes = out.divided() ? work.block(call.out, group.rank).count : out.count;
    if (gives == takes) return {};
    return invalid(
        "this rank's own block has {} elements in `in` and {} in `out`; make the layout's count "
        "for rank {} agree",
        gives, takes, group.rank);
  }
  if (in.shape == out.shape) {
    if (in.count != out.count) {
      return invalid("`in` has {} elements and `out` has {}; give them the same size", in.count,
                     out.count);
    }
    if (in.shape == Shape::one || in.count % size == 0) return {};
    return invalid("`in` has {} elements; give a multiple of the {} ranks", in.count, size);
  }
  const Argument& whole = in.divided() ? in : out;
  const Argument& part = in.divided() ? out : in;
  if (whole.count % size == 0 && whole.count / size == part.count) return {};
  return invalid("{} has {} elements; give it {} blocks, one a rank, of the {} in {}", whole.name,
                 whole.count, size, part.count, part.name);
}

bool in_place(const WorkState& work, const Call& call, const Argument& in, const Argument& out) {
  const GroupState& group = *work.group;
  if (in.divided() && out.divided()) {
    for (int rank = 0; rank < group.size(); ++rank) {
      if (work.block(call.in, rank) != work.block(call.out, rank)) return false;
    }
    return in.data == out.data;
  }
  const std::size_t width = in.width;
  return in.begin() + (in.divided() ? work.block(call.in, group.rank).offset * width : 0) ==
         out.begin() + (out.divided() ? work.block(call.out, group.rank).offset * width : 0);
}

MaybeError check_apart(const Call& call, const Argument& in, const Argument& out) {
  if (call.kind == Kind::broadcast ||
      std::max(in.begin(), out.begin()) >= std::min(in.end(), out.end())) {
    return {};
  }
  return invalid("`in` at {} lies in the resizable output, which may move; give it its own memory",
                 in.data);
}

MaybeError check_pair(WorkState& work, const Call& call, const Argument& in, const Argument& out) {
  if (!in.blank() && !out.blank() &&
      (in.type != out.type || in.width != out.width || in.memory != out.memory)) {
    return invalid(
        "`in` is {} in {} memory and `out` is {} in {} memory; give them one type and one kind of "
        "memory",
        in.type_name(), in.memory, out.type_name(), out.memory);
  }
  if (work.resizable != nullptr) [[unlikely]]
    return check_apart(call, in, out);
  if (MaybeError fault = check_sizes(work, call, in, out)) return fault;
  if (out.shape == Shape::layout) {
    if (MaybeError fault = check_disjoint(work, call.out.layout, out.name)) return fault;
  }
  if (std::max(in.begin(), out.begin()) >= std::min(in.end(), out.end())) return {};
  if (!in_place(work, call, in, out)) {
    return invalid(
        "`in` at {} and `out` at {} overlap, and not in the way that makes the operation in place; "
        "separate them",
        in.data, out.data);
  }
  return in.shape == Shape::layout ? check_disjoint(work, call.in.layout, in.name) : MaybeError();
}

MaybeError check_peer(const GroupState& group, const Call& call, Memory memory) {
  const bool message = is_message(call.kind);
  if (!message && traits(call.kind).root == Root::none) return {};
  if (call.peer >= 0 && call.peer < group.size()) return {};
  if (call.kind == Kind::recv && call.peer == any_peer) {
    if (memory == Memory::host) return {};
    return invalid("any_peer is for host memory only; name the rank that sends");
  }
  return invalid("{}{} is not in this group; give a rank from 0 to {}", message ? "peer " : "root ",
                 call.peer, group.size() - 1);
}

MaybeError check_options(const Call& call, Memory memory) {
  if (call.tag < 0) return invalid("tag is {}; give one that is not negative", call.tag);
  if (call.tag != 0 && is_message(call.kind) && memory == Memory::device) {
    return invalid(
        "tag is {}, but a send or recv takes one on host memory only; on the GPU they match in "
        "call order",
        call.tag);
  }
  return {};
}

/// From here on the call's counts are in bytes. Its blocks are the work's last, from `first_block`.
void count_in_bytes(WorkState& work, Call& call, std::size_t first_block, std::size_t width) {
  call.opaque_size = static_cast<std::uint32_t>(width);
  for (std::size_t* count : {&call.in.count, &call.in.each, &call.out.count, &call.out.each})
    *count *= width;
  for (Block& block : std::span(work.blocks).subspan(first_block))
    block = {block.offset * width, block.count * width};
}

MaybeError check_memory(WorkState& work, Memory memory) {
  if (memory != work.memory) {
    return invalid(
        "a batch on {} memory cannot take an operation on {} memory; use a batch for each",
        work.memory, memory);
  }
  const std::string& why = work.group->why_no_device;
  if (memory == Memory::host || why.empty()) return {};
  return invalid("a buffer is in device memory, but {}", why);
}

[[gnu::noinline]] void add_any_call(WorkState& work, const detail::Request& request,
                                    const Options& options) {
  const KindTraits& kind = traits(request.kind);
  const bool at_root = request.peer == work.group->rank;
  const bool single =
      kind.in == Shape::unused || kind.out == Shape::unused || request.kind == Kind::broadcast;
  const Argument in = argument(single ? "the buffer"sv : "`in`"sv,
                               kind.root == Root::in && !at_root ? Shape::unused : kind.in,
                               request.in, request.in_layout);
  const Shape out_shape = work.resizable != nullptr ? Shape::one : kind.out;
  const Argument out = argument(single ? "the buffer"sv : "`out`"sv,
                                kind.root == Root::out && !at_root ? Shape::unused : out_shape,
                                request.out, request.out_layout);
  const Argument& lead = in.blank() && out.used() ? out : in;
  const Memory memory = lead.memory == Memory::device ? Memory::device : Memory::host;

  if (work.calls.empty()) work.memory = memory;
  Call& call = work.calls.emplace_back(Call{.kind = request.kind,
                                            .type = lead.type,
                                            .op = kind.reduces ? options.op : Op::sum,
                                            .peer = request.peer,
                                            .tag = options.tag});
  refuse(work, check_peer(*work.group, call, memory));
  refuse(work, check_options(call, memory));
  const bool is_raw = (in.used() && request.in.is_raw()) || (out.used() && request.out.is_raw());
  if (call.op > Op::avg || options.scale != 1 || options.wide || options.function ||
      (kind.reduces && (is_raw || !is_nccl_type(call.type) || is_scan(call.kind)))) [[unlikely]] {
    refuse(work, take_arithmetic(call, {lead.width, is_raw, memory}, options));
  }
  const std::size_t first_block = work.blocks.size();
  refuse(work,
         fill_buffer_arg(work, call.in, static_cast<const std::byte*>(request.in.data()), in));
  refuse(work, fill_buffer_arg(work, call.out, static_cast<std::byte*>(request.out.data()), out));
  if (!work.validation_error && in.used() && out.used())
    refuse(work, check_pair(work, call, in, out));
  refuse(work, check_memory(work, memory));
  if (call.type == DataType::opaque && !work.validation_error) [[unlikely]]
    count_in_bytes(work, call, first_block, lead.width);
}

/// Adds the usual all-reduce, send or receive on the GPU: of one of NCCL's types, with no rare
/// option and no fault. For any other request it does nothing, and returns false.
bool add_plain_device_call(WorkState& work, const detail::Request& request,
                           const Options& options) {
  const Kind kind = request.kind;
  const bool has_in = kind != Kind::recv;
  const bool has_out = kind != Kind::send;
  const DataType type = has_in ? request.in.type() : request.out.type();
  const std::size_t count = has_in ? request.in.count() : request.out.count();
  const auto in = reinterpret_cast<std::intptr_t>(request.in.data());
  const auto out = reinterpret_cast<std::intptr_t>(request.out.data());
  constexpr std::size_t max_count = std::size_t{1} << 40U;
  if (!is_nccl_type(type) || count > max_count) return false;
  const std::size_t width = size_of(type);
  const auto fits = [&](const auto& buffer, std::intptr_t address) {
    return buffer.memory() == Memory::device && buffer.type() == type && buffer.count() == count &&
           !buffer.is_raw() && address > 0 &&
           (static_cast<std::size_t>(address) & (width - 1)) == 0;
  };
  if ((has_in && !fits(request.in, in)) || (has_out && !fits(request.out, out)) ||
      options.op > Op::avg || options.tag != 0 || options.scale != 1 || options.wide ||
      options.function || request.peer < 0 || request.peer >= work.group->size() ||
      (has_in && has_out && in != out && std::cmp_less(std::abs(in - out), count * width)) ||
      !work.group->why_no_device.empty() || work.resizable != nullptr ||
      (!work.calls.empty() && work.memory != Memory::device)) {
    return false;
  }
  work.memory = Memory::device;
  Call& call = work.calls.emplace_back();
  call.kind = kind;
  call.type = type;
  call.op = kind == Kind::all_reduce ? options.op : Op::sum;
  call.peer = request.peer;
  if (has_in) call.in = {static_cast<const std::byte*>(request.in.data()), count, count};
  if (has_out) call.out = {static_cast<std::byte*>(request.out.data()), count, count};
  return true;
}

}  // namespace

void add_call(WorkState& work, const detail::Request& request, const Options& options) {
  const bool may_be_plain = request.kind == Kind::all_reduce || is_message(request.kind);
  if (!may_be_plain || !add_plain_device_call(work, request, options))
    add_any_call(work, request, options);
  if (request.in.owner()) work.owners.push_back(request.in.owner());
  if (request.out.owner()) work.owners.push_back(request.out.owner());
}

void add_resizing_call(WorkState& work, detail::Request request, const Resizable& out,
                       const Options& options) {
  const auto output = std::make_shared<ResizableOutput>(out);
  work.resizable = output.get();
  work.owners.push_back(output);
  request.out = ResizableOutput::view_of(out);
  if (request.kind == Kind::broadcast) request.in = request.out;
  add_call(work, request, options);
  Call& call = work.calls.back();
  if (work.memory == Memory::device && call.kind != Kind::all_to_all_v) {
    refuse(work, invalid("a resizable {} is for host memory only; send the count first",
                         traits(call.kind).name));
  }
  // The ranks' sizes may differ, so the signature must not have them.
  call.op = resizing_op(call.kind);
  call.in.each = call.out.each = 0;
  if (call.kind == Kind::broadcast && call.peer != work.group->rank) call.in = {};
}

MaybeError check_arrival(const WorkState& work, std::size_t bytes) {
  const std::size_t limit = work.resizable->max_bytes();
  if (bytes <= limit) return {};
  return work.group->error_by_rank(
      work.group->rank, Errc::mismatch,
      core::format("is sent {} bytes in {}, but its resizable output takes {}; give it more room, "
                   "or raise the limit with up_to",
                   bytes, work.title(), limit));
}

}  // namespace tutti::core

void tutti::detail::refuse_part(std::size_t offset, std::size_t count, std::size_t whole) {
  throw Error(
      Errc::invalid_argument,
      core::format("part: {} elements at offset {} do not lie in a buffer of {}; ask for fewer",
                   count, offset, whole));
}
