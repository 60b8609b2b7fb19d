#include "control/launch/store_locator.hpp"

namespace tutti::control {

std::string StoreLocator::describe() const {
  const std::string address = host.find(':') == std::string::npos
                                  ? core::format("{}:{}", host, port)
                                  : core::format("[{}]:{}", host, port);
  switch (kind) {
    case Kind::address:
      return core::format("the store at {}{}", address,
                          ports == 1 ? "" : core::format("-{}", port + ports - 1));
    case Kind::local:
      return core::format("the store at {}", os::Endpoint::local(token).to_string());
    case Kind::torch_store: return core::format("the store posted in torchrun's at {}", address);
    case Kind::file: return core::format("the store posted in {}", name);
    default: return core::format("the store on port {} of rank 0", advertisement.from_inside.port);
  }
}

}  // namespace tutti::control
