#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "core/backend.hpp"
#include "host/channel.hpp"

namespace tutti::host {

/// Carries the host messages of one job. Peers are world ranks. Needs the runtime's lock.
class Transport final : public core::Source {
 public:
  /// Asks for a link to a peer; `attach` or `give_up` answers.
  using Connect = std::function<void(int peer)>;

  Transport(core::Runtime& runtime, int rank, int size, Connect connect);

  void attach(int peer, std::unique_ptr<Link> link);
  void give_up(int peer, const std::string& problem);
  /// Whether the peer can still get all that was sent if this process ends now.
  [[nodiscard]] bool delivered(int peer) const;
  /// Closes all links. Every client must have left.
  void close();

  void add_client(Client& client) { clients_.push_back(&client); }
  /// Also drops what has come for `group`, and what comes later. Its transfers must be over.
  void remove_client(Client& client, std::uint64_t group);

  void start(Transfer& transfer);
  /// Stops all use of the transfer and its memory, at any stage.
  void cancel(Transfer& transfer);
  void request_turn(Client& client);
  void request_link(int peer);
  void note_departure(int peer) { channel(peer).peer_has_left = true; }
  [[nodiscard]] Matcher& matcher() noexcept { return matcher_; }

  core::Activity poll(core::Lock& lock) override;
  void rest() override;

 private:
  Channel& channel(int peer);
  void activate(Channel& channel);
  void start_receive(Transfer& receive);
  bool step(core::TimePoint until);

  core::Runtime& runtime_;
  int rank_;
  Connect connect_;
  Matcher matcher_;
  Transfers ended_;
  std::vector<std::unique_ptr<Channel>> channels_;
  core::List<Channel> active_;  ///< Those that may be busy, or may hold a wait on the loop.
  std::vector<Client*> clients_;
  core::List<Client> turns_;
  bool needs_recheck_ = false;
};

}  // namespace tutti::host
