#pragma once

#include <functional>
#include <map>
#include <optional>

#include "control/connection/dial.hpp"
#include "control/connection/listener.hpp"
#include "os/shared_memory.hpp"

namespace tutti::control {

struct DataLink {
  os::UniqueFd socket;
  os::SharedMemory memory{};    ///< If set, the socket is a Unix one; otherwise TCP.
  std::string why_no_memory{};  ///< Set on the side that tried shared memory and failed.
  std::unique_ptr<os::Tls> tls{};

  static DataLink by_tcp(FramedConnection& connection, std::string why_no_memory = {}) {
    return {connection.release(), {}, std::move(why_no_memory), connection.exchange_tls(nullptr)};
  }
};

struct LinkProblem {
  enum class Kind : std::uint8_t {
    broken,    ///< A new link may well work.
    down,      ///< Nothing has got through for `link_timeout`.
    shortage,  ///< This process is out of descriptors or memory.
  };
  Kind kind{};
  std::string text{};  ///< Goes after "the link".
};

/// How long a data link may pass nothing. By then, a rank that is cut off has been evicted.
constexpr core::Duration link_timeout(const PeerInfo& own) { return 3 * own.liveness(); }

/// Opens one rank's data links, one for each pair. On one machine, the rank that dials reserves
/// shared memory and hands it over with its Hello; if either end cannot, it dials again by TCP.
/// A dial that fails is repeated. For the control thread.
class DataLinkConnector {
 public:
  struct Handlers {
    std::function<void(int rank, DataLink)> on_link;
    std::function<void(int rank, const LinkProblem&)> on_failure;
  };

  /// The peer table must outlive it. `local_socket`, if any, listens at this rank's `local_name`.
  DataLinkConnector(core::Reactor& reactor, const PeerTable& peer_table, int rank, Secret secret,
                    os::UniqueFd local_socket, Handlers handlers);

  /// Either side may ask, and both get the same link.
  void open(int rank);
  /// The pair's link of that epoch has failed, so the next one can be opened.
  void reset(int rank, std::uint32_t epoch);
  /// The rank has left the job, so there is no use in dialing it again.
  void note_gone(int rank) { pairs_[rank].gone = true; }
  /// Timeouts are counted in heartbeats, so that time spent stopped does not count.
  void on_heartbeat(core::Duration interval);

  /// Why an incoming TCP link is refused; empty if it is accepted.
  [[nodiscard]] std::string check(const Hello& hello) const;
  void add(int rank, DataLink link);
  /// Call it when the peer table has grown or a pair has been reset.
  void reconsider() {
    if (listener_) listener_->reconsider();
  }
  /// As `Listener::shortage`.
  [[nodiscard]] int shortage() const noexcept { return listener_ ? listener_->shortage() : 0; }

 private:
  struct Pair {
    std::uint32_t epoch = 0;
    bool open = false;
    bool gone = false;
  };
  /// A link that has been asked for.
  struct Attempt {
    explicit Attempt(core::Reactor& reactor) : runner(reactor) {}

    TaskRunner runner;
    bool is_dialing = false;
    core::Duration waited{};
    std::string problem = "no answer";
  };

  [[nodiscard]] const PeerInfo& peer_info(int rank) const {
    return peer_table_.peers[static_cast<std::size_t>(rank)];
  }
  [[nodiscard]] Hello hello_to(int rank);
  /// Dials until the link is open or there is no hope.
  core::Task connect(int rank, Attempt& attempt);
  core::TaskOf<DialResult> dial_locally(int rank, TaskRunner& runner, os::SharedMemory& memory);
  void give_up(int rank, LinkProblem::Kind kind, const std::string& why);
  std::string check_local(const Hello& hello, FramedConnection& connection);

  core::Reactor& reactor_;
  const PeerTable& peer_table_;
  int rank_;
  Secret secret_;
  Handlers handlers_;
  std::size_t wanted_bytes_ = 0;
  std::optional<Listener> listener_;
  os::SharedMemory accepted_memory_;
  std::map<int, Pair> pairs_;
  std::map<int, Attempt> attempts_;
};

}  // namespace tutti::control
