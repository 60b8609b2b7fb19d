#include "core/signature.hpp"

#include "core/group_state.hpp"
#include "core/util/hash.hpp"

namespace tutti::core {

std::string Signature::to_string() const {
  const KindTraits& of_kind = traits(kind);
  std::string out(of_kind.name);
  if (number != 0 && !is_message(kind)) out += core::format(" #{}", number);
  if (kind == Kind::barrier || kind == Kind::split || kind == Kind::connect) return out;
  out += has_layout(kind) && count == 0 ? core::format(" ({}", type)
                                        : core::format(" ({} {}", count, type);
  if (layout != 0) out += core::format(", counts with the digest {}", layout);
  if (of_kind.reduces) out += core::format(", {}{}", op, wide != 0 ? ", wide" : "");
  if (of_kind.root != Root::none) out += core::format(", root {}", root);
  if (is_message(kind)) out += core::format(", tag {}", root);
  if (batched != 0) out += core::format(", in a batch of {} collectives", batched + 1);
  if (registered != 0)
    out += core::format(", registered {}",
                        std::array{"input", "output", "memory"}.at((registered - 1U) % 3));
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
  signature.layout = static_cast<std::uint32_t>(digest) | 1U;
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
