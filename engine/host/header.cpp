#include "host/header.hpp"

#include "core/text.hpp"

namespace tutti::host {

std::string Header::signature() const {
  const core::KindTraits& traits = core::traits(kind);
  std::string out(traits.name);
  if (!core::is_message(kind)) out += core::text(" #", number);
  if (kind == core::Kind::barrier || kind == core::Kind::split) return out;
  out += core::text(" (", count, " ", data_type);
  if (traits.reduces) out += core::text(", ", op);
  if (traits.root != core::Root::none) out += core::text(", root ", tag);
  if (core::is_message(kind)) out += core::text(", tag ", tag);
  return out + ")";
}

}  // namespace tutti::host
