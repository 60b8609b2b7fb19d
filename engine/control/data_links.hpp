#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>

#include "control/listener.hpp"
#include "os/shared_memory.hpp"

namespace tutti::control {

struct DataLink {
  os::Descriptor socket;
  os::SharedMemory memory{};    ///< With this, the socket is a local one. Without, it is TCP.
  std::string why_no_memory{};  ///< Set on the end that tried for some, in vain.
};

/// Opens one rank's data links, one for each pair. On one machine, the rank that dials reserves
/// shared memory and hands it over with its Hello; if either end cannot, it dials again by TCP.
/// For the control thread.
class DataLinks {
 public:
  struct Handlers {
    std::function<void(int rank, DataLink)> on_link;
    std::function<void(int rank, const std::string& problem)> on_failure;
  };

  /// The roster must outlive it. `local_socket` listens at the card's `local_name`, or is empty.
  DataLinks(core::Reactor& reactor, const Roster& roster, int rank, Secret secret,
            os::Descriptor local_socket, Handlers handlers);

  /// Either side may ask, and both get the same link.
  void open(int rank);

  /// For a link that comes by TCP: why it is refused, or nothing.
  [[nodiscard]] std::string check(const Hello& hello) const;
  void add(int rank, DataLink link);
  /// The roster has grown.
  void reconsider() {
    if (listener_) listener_->reconsider();
  }

 private:
  [[nodiscard]] const Card& card(int rank) const {
    return roster_.cards[static_cast<std::size_t>(rank)];
  }
  [[nodiscard]] Hello hello_to(int rank) const;
  void dial_locally(int rank);
  void dial_by_tcp(int rank, const std::string& why_no_memory);
  void do_without_memory(int rank, const std::string& why);
  std::string check_local(const Hello& hello, Connection& connection);

  core::Reactor& reactor_;
  const Roster& roster_;
  int rank_;
  Secret secret_;
  Handlers handlers_;
  std::size_t wanted_bytes_ = 0;
  std::optional<Listener> listener_;
  os::SharedMemory accepted_memory_;
  std::map<int, Dial> dials_;
  std::set<int> open_;
};

}  // namespace tutti::control
