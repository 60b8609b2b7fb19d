#pragma once

// The real control protocols over a simulated network and clock.

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <random>

#include "control/overlay.hpp"

namespace test {

class Network {
 public:
  using Duration = tutti::core::Duration;
  using TimePoint = tutti::core::TimePoint;
  using LinkId = tutti::control::Overlay::LinkId;
  using Notice = tutti::control::Notice;
  using Action = std::function<void()>;

  static constexpr Duration liveness = std::chrono::seconds(2);
  enum class State : std::uint8_t { running, frozen, gone };

  struct Node final : tutti::control::Overlay::Host {
    Node(Network& network, int rank) : network(network), rank(rank) {}
    void dial(int to) override { network.dial(rank, to); }
    void send(LinkId link, tutti::control::Frame frame) override;
    void close(LinkId link) override { network.hang_up(rank, link); }
    void deliver(const Notice& notice) override;
    void hurry(const tutti::control::Motion& /*motion*/) override {}

    /// How many times it has heard this of `subject`.
    [[nodiscard]] long told(Notice::Type type, int subject) const;

    Network& network;
    int rank;
    State state = State::running;
    bool cut_off = false;  ///< Frames pass only between nodes that agree in this.
    bool leaving = false;
    std::unique_ptr<tutti::control::Overlay> overlay;
    TimePoint tick_at;
    std::deque<Action> backlog;
    std::vector<Notice> heard;
    std::vector<LinkId> links;
    std::vector<int> dialers;  ///< Those that it has not answered.
    std::size_t sent = 0;      ///< Frames other than heartbeats.
  };

  /// A frame takes from 50 µs to `longest_delay`, or with none, exactly 1 ms.
  Network(int size, unsigned seed, Duration longest_delay = std::chrono::milliseconds(3));

  Node& operator[](int rank) { return nodes_.at(static_cast<std::size_t>(rank)); }
  [[nodiscard]] int size() const { return static_cast<int>(nodes_.size()); }
  [[nodiscard]] TimePoint now() const { return now_; }
  void run(Duration length);
  /// On the node, once it is running.
  void at(int rank, Duration delay, Action action);

  /// A node that is frozen until `start` is called on it.
  Node& add_node();
  void start(int rank, int size);
  /// What it has sent last may be lost.
  void kill(int rank);
  void leave(int rank);
  /// From now on, all that `from` sends to `to` on their present links is lost.
  void drop_frames(int from, int to);
  void thaw(int rank);
  /// Ends the partition.
  void heal();

  /// Called as a node hears a notice. It must not call the overlay.
  std::function<void(int rank, const Notice&)> on_notice;

 private:
  /// One way of a link.
  struct Pipe {
    int to = 0;
    TimePoint last_arrival;
    bool closed = false;
    bool reset = false;            ///< What is on its way is lost.
    bool crossed_the_cut = false;  ///< It was closed during a partition.
  };

  Duration delay();
  void act(int rank, const Action& action);
  /// Runs it when it has got from one node to the other, in order.
  void carry(int from, int to, TimePoint arrival, Action action);
  void dial(int from, int to);
  void accept(int from, int to);
  Pipe& pipe_from(int rank, LinkId link);
  void hang_up(int from, LinkId link);

  std::mt19937 random_;
  Duration longest_delay_;
  TimePoint now_ = TimePoint() + std::chrono::hours(1);
  std::multimap<TimePoint, Action> events_;
  std::vector<Action> held_;  ///< By the partition.
  std::deque<Node> nodes_;
  std::deque<std::array<Pipe, 2>> links_;
};

}  // namespace test
