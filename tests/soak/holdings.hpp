#pragma once

#include <map>
#include <string>

namespace soak {

/// The threads and descriptors that this process has.
struct Holdings {
  static Holdings look();

  /// What it has more of than `start`, in words; or nothing.
  [[nodiscard]] std::string growth_since(const Holdings& start) const;

  std::map<std::string, int> kinds;  ///< Threads by name, and descriptors by kind.
  /// Apart from those, what NCCL leaves of a set-up that is cut short: its sockets, which unlike
  /// tutti's stay open across an exec, and the thread behind an id that some rank never used.
  /// A communicator that is left has other threads.
  int of_nccl = 0;
};

}  // namespace soak
