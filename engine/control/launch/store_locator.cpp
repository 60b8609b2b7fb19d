#include "control/launch/store_locator.hpp"

namespace tutti::control {

using core::text;

std::string StoreLocator::describe() const {
  const std::string address =
      host.find(':') == std::string::npos ? text(host, ":", port) : text("[", host, "]:", port);
  switch (kind) {
    case Kind::address:
      return text("the store at ", address, ports == 1 ? "" : text("-", port + ports - 1));
    case Kind::local: return text("the store at ", os::Endpoint::local(token).to_string());
    case Kind::torch_store: return text("the store posted in torchrun's at ", address);
    case Kind::file: return text("the store posted in ", name);
    default: return text("the store on port ", advertisement.from_inside.port, " of rank 0");
  }
}

}  // namespace tutti::control
