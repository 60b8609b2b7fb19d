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

bool Header::admits(const Header& message) const noexcept {
  if (data_type != message.data_type || generation != message.generation) return false;
  if (core::is_message(kind)) return message.bytes <= bytes;
  return kind == message.kind && op == message.op && tag == message.tag &&
         number == message.number && count == message.count && bytes == message.bytes;
}

}  // namespace tutti::host
