#include <algorithm>
#include <cstdint>

#include "core/group_state.hpp"
#include "core/validate.hpp"

namespace tutti::core {
namespace {

template <class Byte>
Block extent(const BufferArg<Byte>& arg, DataType type) {
  return {reinterpret_cast<std::uintptr_t>(arg.data), arg.count * size_of(type)};
}

bool overlap(const Block& a, const Block& b) {
  return std::max(a.offset, b.offset) < std::min(a.offset + a.count, b.offset + b.count);
}

/// The bytes that a call writes, and those that it only reads. In place, all count as written.
std::pair<Block, Block> footprint(const Call& call, int rank) {
  const Block in = extent(call.in, call.type);
  const Block out = extent(call.out, call.type);
  if (call.kind == Kind::broadcast && call.peer == rank) return {{}, in};
  if (!overlap(in, out)) return {out, in};
  return {in.count > out.count ? in : out, {}};
}

MaybeError check_overlap(WorkState& work) {
  std::vector<Block>& written = work.scratch;
  written.clear();
  for (const Call& call : work.calls) {
    const Block bytes = footprint(call, work.group->rank).first;
    if (bytes.count != 0) written.push_back(bytes);
  }
  std::ranges::sort(written, {}, &Block::offset);
  const auto clash = [](const Block& bytes) {
    return invalid(
        "one operation of the batch writes the memory at {}{}",
        reinterpret_cast<const void*>(bytes.offset),  // NOLINT(performance-no-int-to-ptr)
        " that another uses; they run at the same time, so separate their buffers");
  };
  if (const auto pair = std::ranges::adjacent_find(written, overlap); pair != written.end()) {
    return clash(pair[1]);
  }
  for (const Call& call : work.calls) {
    const Block read = footprint(call, work.group->rank).second;
    const auto next = std::ranges::partition_point(
        written, [&](const Block& bytes) { return bytes.offset + bytes.count <= read.offset; });
    if (next != written.end() && overlap(*next, read)) return clash(*next);
  }
  return {};
}

/// NCCL pairs the messages that a rank sends to itself within one launch, in order.
MaybeError check_self_messages(const WorkState& work) {
  const auto next = [&](auto from, Kind kind) {
    return std::find_if(from, work.calls.end(), [&](const Call& call) {
      return call.kind == kind && call.peer == work.group->rank;
    });
  };
  const auto end = work.calls.end();
  auto send = next(work.calls.begin(), Kind::send);
  auto recv = next(work.calls.begin(), Kind::recv);
  for (; send != end && recv != end;
       send = next(send + 1, Kind::send), recv = next(recv + 1, Kind::recv)) {
    if (send->type != recv->type || send->opaque_size != recv->opaque_size ||
        send->in.count != recv->out.count) {
      return invalid("this rank sends itself {} of {} and receives {} of {}; make them equal",
                     signature_of(work, *send).elements(), type_name(send->type, send->opaque_size),
                     signature_of(work, *recv).elements(),
                     type_name(recv->type, recv->opaque_size));
    }
  }
  if (send == end && recv == end) return {};
  return invalid(
      "peer {} is this rank; on the GPU, put a send to oneself and its recv in one batch",
      work.group->rank);
}

/// Detects the usual batch, which would pass both checks above: one send and one receive of the
/// same type and count, whose buffers do not overlap.
bool is_plain_exchange(const WorkState& work) {
  if (work.calls.size() != 2) return false;
  const bool sends_first = work.calls[0].kind == Kind::send;
  const Call& send = work.calls[sends_first ? 0 : 1];
  const Call& recv = work.calls[sends_first ? 1 : 0];
  const int rank = work.group->rank;
  return send.kind == Kind::send && recv.kind == Kind::recv && send.type == recv.type &&
         send.opaque_size == recv.opaque_size && send.in.count == recv.out.count &&
         (send.peer == rank) == (recv.peer == rank) &&
         !overlap(extent(send.in, send.type), extent(recv.out, recv.type));
}

}  // namespace

void set_options(WorkState& work, const Options& options) {
  if (!options.label.empty()) work.label = clip(options.label, WorkState::max_label);
  work.timeout = options.timeout.value_or(work.group->op_timeout);
  work.after = options.after;
  work.on = options.on;
  refuse(work, check_timeout("timeout", options.timeout));
  if (options.after && options.on) {
    refuse(work, invalid("both `after` and `on` are set; choose one"));
  } else if ((options.after || options.on) && work.memory == Memory::host && !work.calls.empty()) {
    refuse(work, invalid("`{}` is set, but this is a host operation and ignores streams; wrap "
                         "device memory in device_span",
                         options.on ? "on" : "after"));
  }
}

void check_start_options(WorkState& work, const Options& options) {
  if (options.op != Op::sum || options.scale != 1 || options.wide || options.tag != 0 ||
      options.function) {
    refuse(work, invalid("`op`, `function`, `scale`, `wide` or `tag` is set for the whole work; "
                         "give those to each of its operations"));
  }
}

void check_entry_options(WorkState& work, const Options& options) {
  if (options.after || options.on || options.timeout || !options.label.empty()) {
    refuse(work,
           invalid("entry {} of the batch sets a stream, timeout or label; give those to start()",
                   work.calls.size()));
  }
}

void check_together(WorkState& work) {
  if (work.validation_error || is_plain_exchange(work)) return;
  if (work.calls.size() > 1) refuse(work, check_overlap(work));
  if (!work.validation_error && work.memory == Memory::device)
    refuse(work, check_self_messages(work));
}

void check_allocation(WorkState& work, std::size_t count, DataType type) {
  if (const std::string& why = work.group->why_no_device; !why.empty()) {
    refuse(work, invalid("it gives device memory, but {}", why));
  } else if (type == DataType::opaque) {
    refuse(work, invalid("the type is opaque, which has no size; allocate its bytes as uint8"));
  } else if (size_of(type) == 0) {
    refuse(work, invalid("the type is {}; give a DataType", type));
  } else if (count > PTRDIFF_MAX / size_of(type)) {
    refuse(work,
           invalid("{} elements of {} overflow a size in bytes; check how the count was computed",
                   count, type));
  }
}

MaybeError check_nccl_options(const NcclOptions& options) {
  const auto [min, max] = ctas_of(options);
  if (min < 1 || min > max_ctas) {
    return invalid("min_ctas is {}; give from 1 to {}", min, max_ctas);
  }
  if (max < min || max > max_ctas) {
    return invalid("max_ctas is {}; give from {} to {}", max, min, max_ctas);
  }
  return {};
}

MaybeError check_subgroup(const GroupInfo& parent, std::span<const std::size_t> ranks) {
  std::vector<bool> listed(parent.members.size());
  for (const std::size_t rank : ranks) {
    if (rank >= listed.size()) {
      return invalid("rank {} is not in this group; list ranks from 0 to {}",
                     static_cast<std::ptrdiff_t>(rank), parent.size() - 1);
    }
    if (listed[rank]) return invalid("rank {} is listed twice; list each rank once", rank);
    listed[rank] = true;
  }
  if (listed[static_cast<std::size_t>(parent.rank)]) return {};
  return invalid("this is rank {}, which is not listed; call subgroup only on its members",
                 parent.rank);
}

void check_peers(WorkState& work, std::span<const int> peers) {
  for (const int peer : peers) {
    if (peer < 0 || peer >= work.group->size()) {
      refuse(work, invalid("peer {} is not in this group; give ranks from 0 to {}", peer,
                           work.group->size() - 1));
    }
  }
}

}  // namespace tutti::core
