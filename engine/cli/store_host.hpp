#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "control/rendezvous/rendezvous_server.hpp"
#include "executor/loop_thread.hpp"

namespace tutti::cli {

/// A store on a thread of its own.
class StoreHost {
 public:
  StoreHost(control::StoreSocket socket, control::Secret secret);
  StoreHost(const StoreHost&) = delete;
  StoreHost& operator=(const StoreHost&) = delete;
  ~StoreHost();

  /// Calls `function` on the store's thread.
  void use(std::function<void(control::RendezvousServer&)> function);
  [[nodiscard]] std::uint64_t last_job();

 private:
  executor::LoopThread thread_{"tutti-store"};
  std::shared_ptr<std::optional<control::RendezvousServer>> store_ =
      std::make_shared<std::optional<control::RendezvousServer>>();
};

/// Opens the store's listening socket, or throws.
control::StoreSocket open_store(const control::StoreLocator& locator);

/// `tutti store`: serves until SIGINT or SIGTERM.
int serve_store(const std::string& address);

}  // namespace tutti::cli
