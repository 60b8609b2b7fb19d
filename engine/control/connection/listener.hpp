#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>

#include "control/connection/frame_reader.hpp"
#include "control/connection/handshake.hpp"

namespace tutti::control {

/// Accepts links. A connection that does not prove the secret is dropped, and costs only a small
/// buffer for a short time.
class Listener {
 public:
  /// The most connections that may be in their handshake. Others wait in the kernel's queue until
  /// the oldest has taken `overload_timeout` and is dropped.
  static constexpr std::size_t max_pending_connections = 512;
  static constexpr core::Duration overload_timeout = std::chrono::seconds(2);
  static constexpr core::Duration greeting_time = std::chrono::seconds(30);

  struct Handlers {
    /// Returns why the link is refused, or nothing. The dialer has proven the secret by then.
    std::function<std::string(const Hello&, FramedConnection&)> check;
    std::function<void(const Hello&, ConnectionPtr)> on_link;
    bool takes_attachments = false;
    /// `shortage`, `other_version` or `has_refused_a_secret` has changed.
    std::function<void()> on_trouble = [] {};
  };

  /// A Greeting whose job is neither `job` nor 0 gets `wrong_address`, whatever its secret.
  Listener(core::Reactor& reactor, os::UniqueFd socket, std::uint64_t job, Secret secret,
           Handlers handlers);

  /// Checks again the links that were `not_yet_known`.
  void reconsider();
  /// The `errno` for which it cannot accept now, or 0.
  [[nodiscard]] int shortage() const noexcept { return shortage_; }
  /// The wire version that it has last refused.
  [[nodiscard]] std::optional<std::uint32_t> other_version() const noexcept {
    return other_version_;
  }
  [[nodiscard]] bool has_refused_a_secret() const noexcept { return has_refused_a_secret_; }

 private:
  struct PendingConnection {
    explicit PendingConnection(core::Reactor& reactor) : runner(reactor) {}

    TaskRunner runner;
    core::TimePoint accepted_at = core::Clock::now();
  };

  void accept();
  bool drop_oldest(core::Duration age);
  core::Task serve(std::uint64_t id, ConnectionPtr connection);
  /// Returns the Hello of a dialer that has proven the secret and has been welcomed.
  core::TaskOf<std::optional<Hello>> handshake(FrameReader& link);
  /// Returns null unless the handshake goes on.
  std::unique_ptr<os::Tls> answer_greeting(Frame frame, FramedConnection& connection);
  void refuse_version(Frame frame, FramedConnection& connection);
  [[nodiscard]] bool is_for_another_job(std::uint64_t job) const noexcept {
    return job != 0 && job != job_;
  }

  core::Reactor& reactor_;
  os::UniqueFd socket_;
  std::uint64_t job_;
  Secret secret_;
  Handlers handlers_;
  std::unique_ptr<core::FdWatcher> watcher_;
  std::unique_ptr<core::Timer> timer_;
  std::map<std::uint64_t, PendingConnection> pending_;
  std::uint64_t next_id_ = 0;
  int shortage_ = 0;
  std::optional<std::uint32_t> other_version_;
  bool has_refused_a_secret_ = false;
  bool paused_ = false;
};

}  // namespace tutti::control
