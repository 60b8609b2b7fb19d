#include "core/call.hpp"

#include <array>

namespace tutti::core {

const KindTraits& traits(Kind kind) noexcept {
  using enum Shape;
  static constexpr auto table = std::to_array<KindTraits>({
      {"all_reduce", one, one, Root::none, true},
      {"broadcast", one, one, Root::neither},
      {"reduce", one, one, Root::out, true},
      {"all_gather", one, equal},
      {"reduce_scatter", equal, one, Root::none, true},
      {"all_to_all", equal, equal},
      {"gather", one, equal, Root::out},
      {"scatter", equal, one, Root::in},
      {"barrier"},
      {"send", one, unused},
      {"recv", unused, one},
      {"all_gather_v", one, layout},
      {"reduce_scatter_v", layout, one, Root::none, true},
      {"all_to_all_v", layout, layout},
      {"gather_v", one, layout, Root::out},
      {"scatter_v", layout, one, Root::in},
      {"connect"},
      {"split", one, equal},
      {"an unknown operation"},
  });
  const auto index = static_cast<std::size_t>(kind);
  return index < table.size() ? table[index] : table.back();
}

}  // namespace tutti::core
