#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "core/backend.hpp"
#include "host/transport/channel.hpp"
#include "host/transport/doorbell.hpp"

namespace tutti::host {

/// Carries the host messages of one job. Peers are world ranks. Needs the runtime's lock.
class Transport final : public core::Pollable {
 public:
  struct Handlers {
    /// Asks for a link to a peer; `attach` or `give_up` answers.
    std::function<void(int peer)> connect;
    /// The string completes a sentence that starts with "the link". Both handlers may be called
    /// repeatedly, and must not call back into the transport.
    std::function<void(int peer, const std::string&)> on_broken;
    std::function<void(int peer, const std::string&)> on_stalled;
    /// Returns null if it cannot.
    std::function<std::unique_ptr<Doorbell>()> open_doorbell{};
  };

  Transport(core::Runtime& runtime, Handlers handlers);

  /// Call this once the rank is known, and again whenever the job grows.
  void set_ranks(int rank, std::size_t size);
  void attach(int peer, std::unique_ptr<Link> link);
  void give_up(int peer, const std::string& problem);
  /// Whether the peer can still get all that was sent if this process ends now.
  [[nodiscard]] bool delivered(int peer) const;
  [[nodiscard]] bool knows(int peer) const {
    return channels_[static_cast<std::size_t>(peer)] != nullptr;
  }
  /// Null unless there is a link in shared memory.
  [[nodiscard]] ReportRings* notes(int peer) const {
    return knows(peer) ? channels_[static_cast<std::size_t>(peer)]->report_rings() : nullptr;
  }
  /// Closes the link to `peer` and drops its unexpected messages. No transfer with it may be open.
  void forget(int peer);
  /// Detects link failures that no read or write reports. `interval` is the time since the last
  /// call.
  void check_links(core::Duration interval, core::Duration stall_limit);
  /// If a send awaits a reply from `peer`, reads all that it has written so far, and then calls
  /// `recheck` on the clients.
  void drain(int peer);
  /// Closes all links. Every client must have left.
  void close();

  void add_client(TransportUser& client) { clients_.push(client); }
  /// Also drops the messages for `group`, including later ones. Its transfers must have ended.
  void remove_client(TransportUser& client, std::uint64_t group);

  /// With `at_once`, a send may be written before this returns. The client is still notified later.
  void start(Transfer& transfer, bool at_once);
  /// Stops all use of the transfer and its memory, at any stage.
  void cancel(Transfer& transfer);
  void request_turn(TransportUser& client);
  /// Like `request_turn`, for a client that is only polling. It does not keep the event loop awake.
  void keep_turn(TransportUser& client) { turns_.push(client); }
  void cancel_turn(TransportUser& client) { turns_.remove(client); }
  [[nodiscard]] bool has_turns() const noexcept { return !turns_.empty(); }
  /// Gives the client no turn until it `was_woken`. Whoever causes that must ring the doorbell.
  void park(TransportUser& client);
  void request_link(int peer);
  [[nodiscard]] Matcher& matcher() noexcept { return matcher_; }
  Channel& channel(int peer) {
    Channel* const known = channels_[static_cast<std::size_t>(peer)].get();
    return known != nullptr ? *known : make_channel(peer);
  }

  /// Opens the doorbell if need be, and returns whether it is open.
  bool open_doorbell();
  [[nodiscard]] const Doorbell& doorbell() const noexcept { return *doorbell_; }
  /// The memory for the Region of `group` that `peer` has sent; empty if none has come.
  os::SharedMemory take_region(int peer, std::uint64_t group);

  core::Activity poll(core::Lock& lock) override;
  void prepare_to_sleep() override;
  bool shares_cpu(int cpu) override;

 private:
  Channel& make_channel(int peer);
  void activate(Channel& channel);
  void deactivate(Channel& channel);
  void start_receive(Transfer& receive);
  bool step_channels(bool& busy);
  bool notify_clients();
  void unpark_clients();
  void note_problem(const Channel& channel);
  [[nodiscard]] std::vector<TransportUser*> copy_clients() const;
  core::Activity advance();

  core::Runtime& runtime_;
  int rank_ = 0;
  Handlers handlers_;
  std::pmr::unsynchronized_pool_resource pool_;
  Matcher matcher_{pool_};
  Transfers ended_;
  std::vector<std::unique_ptr<Channel>> channels_;
  std::vector<Channel*> in_memory_;  ///< The channels whose link is in shared memory.
  core::List<Channel> active_;       ///< The channels that may have work to do.
  /// Idle channels that may still have a wait registered with the event loop.
  core::List<Channel> awaiting_;
  core::List<TransportUser, InTransport> clients_;
  core::List<TransportUser> turns_;
  core::List<TransportUser> parked_;
  bool has_slept_ = false;           ///< Since the parked clients were last checked.
  TransportUser* latest_ = nullptr;  ///< The client that has last requested a turn.
  std::unique_ptr<Doorbell> doorbell_;
  std::map<std::uint64_t, os::SharedMemory> regions_;  ///< Not yet taken, by group.
  bool needs_recheck_ = false;
};

}  // namespace tutti::host
