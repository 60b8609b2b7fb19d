#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "core/backend.hpp"
#include "host/transport/channel.hpp"

namespace tutti::host {

/// Carries the host messages of one job. Peers are world ranks. Needs the runtime's lock.
class Transport final : public core::Pollable {
 public:
  struct Handlers {
    /// Asks for a link to a peer; `attach` or `give_up` answers.
    std::function<void(int peer)> connect;
    /// With words that go after "the link". Both may come many times, and may not call back.
    std::function<void(int peer, const std::string&)> on_broken;
    std::function<void(int peer, const std::string&)> on_stalled;
  };

  Transport(core::Runtime& runtime, Handlers handlers);

  /// This rank's place, once it has one, and again when the job grows.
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
    return knows(peer) ? channels_[static_cast<std::size_t>(peer)]->notes() : nullptr;
  }
  /// Closes the link to a peer with which no transfer is open, and drops what has come by it.
  void forget(int peer);
  /// Looks for the faults that no read or write shows. `interval` has passed since the last call.
  void check_links(core::Duration interval, core::Duration stall_limit);
  /// Reads all that `peer` has written so far, as far as a send waits for it. Then the clients
  /// get a `recheck`.
  void drain(int peer);
  /// Closes all links. Every client must have left.
  void close();

  void add_client(TransportUser& client) { clients_.push(client); }
  /// Also drops what has come for `group`, and what comes later. Its transfers must be over.
  void remove_client(TransportUser& client, std::uint64_t group);

  /// With `at_once`, a send may be written before this returns. Its client still hears later.
  void start(Transfer& transfer, bool at_once);
  /// Stops all use of the transfer and its memory, at any stage.
  void cancel(Transfer& transfer);
  void request_turn(TransportUser& client);
  /// The same for a client that is only waiting, until it is told to rest.
  void keep_turn(TransportUser& client) { turns_.push(client); }
  void cancel_turn(TransportUser& client) { turns_.remove(client); }
  void request_link(int peer);
  [[nodiscard]] Matcher& matcher() noexcept { return matcher_; }
  Channel& channel(int peer) {
    Channel* const known = channels_[static_cast<std::size_t>(peer)].get();
    return known != nullptr ? *known : make_channel(peer);
  }
  /// Goes past the message that its receiver has seen.
  void consume_peeked(Channel& channel) {
    channel.receiver.consume_peeked();
    if (channel.sender.has_output()) activate(channel);
  }

  core::Activity poll(core::Lock& lock) override;
  void prepare_to_sleep() override;

 private:
  Channel& make_channel(int peer);
  void activate(Channel& channel);
  void deactivate(Channel& channel);
  void start_receive(Transfer& receive);
  bool step_channels(bool& busy);
  bool notify_clients();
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
  core::List<Channel> active_;    ///< Those that may be busy.
  core::List<Channel> awaiting_;  ///< Those that are not, but may hold a wait on the loop.
  core::List<TransportUser, InTransport> clients_;
  core::List<TransportUser> turns_;
  bool needs_recheck_ = false;
};

}  // namespace tutti::host
