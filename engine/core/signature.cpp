#include "core/signature.hpp"

#include "core/group_state.hpp"
#include "core/util/hash.hpp"

namespace tutti::core {

std::string Signature::to_string() const {
  const bool resizes = is_resizing(op);
  const KindTraits& of_kind =
      traits(resizes ? static_cast<Kind>(static_cast<int>(op) - first_resizing_op) : kind);
  std::string out(of_kind.name);
  if (number != 0 && !is_message(kind)) out += core::format(" #{}", number);
  if (kind == Kind::barrier || kind == Kind::split || kind == Kind::connect ||
      kind == Kind::with_nccl)
    return tag == 0 ? out : core::format("{} (tag {})", out, tag);
  const std::string of_type =
      opaque_size == UINT16_MAX ? "bytes of opaque" : type_name(type, opaque_size);
  out += resizes || (has_layout(kind) && count == 0) ? core::format(" ({}", of_type)
                                                     : core::format(" ({} {}", elements(), of_type);
  if (resizes) out += ", resizable";
  if (of_kind.root == Root::none && root != 0) {
    out += core::format(", {} with the digest {}",
                        (flags & symmetric) != 0 ? "places in symmetric memory" : "counts", root);
  }
  if (of_kind.reduces) out += op == function_op ? ", a function" : core::format(", {}", op);
  if ((flags & wide) != 0) out += ", wide";
  if (of_kind.root != Root::none) out += core::format(", root {}", static_cast<int>(root));
  if (is_message(kind) || tag != 0) out += core::format(", tag {}", tag);
  if (batched != 0) out += core::format(", in a batch of {} collectives", batched + 1);
  if (const unsigned which = flags & registered)
    out += core::format(", registered {}", std::array{"input", "output", "memory"}.at(which - 1));
  return out + ")";
}

void add_layout(Signature& signature, const WorkState& work, const Call& call) {
  if (work.validation_error) return;
  const bool gathers = call.kind == Kind::all_gather_v;
  std::uint64_t digest = 0;
  for (int rank = 0; rank < work.group->size(); ++rank) {
    const Block block = gathers ? work.block(call.out, rank) : work.block(call.in, rank);
    signature.count += block.count;
    digest = mix(digest, block.count);
  }
  signature.root = static_cast<std::uint32_t>(digest) | 1U;
}

std::string tell_mismatch(std::string_view one, std::string_view ones, std::string_view other,
                          std::string_view others) {
  return core::format("{} called {} where {} called {}", one, ones, other, others);
}

ErrorInfo mismatch(const GroupInfo& group, int one, const Signature& ones, int other,
                   const Signature& others) {
  return {Errc::mismatch,
          tell_mismatch(group.describe(one), ones.to_string(), group.describe(other),
                        others.to_string()),
          {group.world_rank(one), group.world_rank(other)}};
}

}  // namespace tutti::core
