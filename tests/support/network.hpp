#pragma once

// The real control protocols over a simulated network and clock.

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <random>

#include "control/consensus/control_protocol.hpp"

namespace test {

class Network {
 public:
  using Duration = tutti::core::Duration;
  using TimePoint = tutti::core::TimePoint;
  using LinkId = tutti::control::LinkId;
  using GossipMessage = tutti::control::GossipMessage;
  using Action = std::function<void()>;

  static constexpr Duration liveness = std::chrono::seconds(2);
  enum class State : std::uint8_t { running, frozen, gone };

  /// What happens to the packets from one node to another.
  enum class Path : std::uint8_t {
    open,
    drops,
    drops_large,  ///< Those over `small_packet`.
    resets,       ///< A firewall answers each with a reset.
  };
  static constexpr std::size_t small_packet = 60;
  static constexpr std::size_t full_packet = 64;

  struct Node final : tutti::control::ControlProtocol::Host {
    Node(Network& network, int rank) : network(network), rank(rank) {}
    void dial(int to) override { network.dial(rank, to); }
    void cancel_dial(int to) override { dials.erase(to); }
    void send(LinkId link, tutti::control::Frame frame) override;
    void close(LinkId link) override { network.close(rank, link, false); }
    void deliver(const GossipMessage& notice) override;
    void half_window_elapsed(const tutti::control::ViewChange& /*view change*/) override {}
    [[nodiscard]] bool is_settled() const override { return unapplied == 0; }
    void renew(const tutti::control::Lease& lease) override;

    /// How many times it has heard this of `subject`.
    [[nodiscard]] long told(GossipMessage::Type type, int subject) const;

    Network& network;
    int rank;
    State state = State::running;
    bool out_of_descriptors = false;
    bool leaving = false;
    int unapplied = 0;  ///< Failures that its engine is still working on.
    std::unique_ptr<tutti::control::ControlProtocol> protocol;
    TimePoint tick_at;
    std::deque<Action> backlog;
    std::vector<GossipMessage> heard;
    std::vector<LinkId> links;
    std::map<int, std::uint64_t> dials;  ///< The attempt that it waits for, by rank.
    std::vector<Action> unanswered;      ///< Dials that wait in its listener's queue.
    std::size_t sent = 0;                ///< Frames other than heartbeats.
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
  /// From now on, the network treats packets as `paths` says. It replaces the earlier fault.
  void set_paths(std::function<Path(int from, int to)> paths);
  /// Packets are lost between nodes for which `sides` differs.
  void partition(std::vector<bool> sides, Path between = Path::drops);
  void heal() { set_paths({}); }
  /// Resets the pair's present links, once.
  void reset_links(int one, int other);

  /// On one machine, a rank can prove any other's exit. On several, only that of a neighbour.
  bool one_machine = true;

  /// Called as a node hears a notice. It must not call the overlay.
  std::function<void(int rank, const GossipMessage&)> on_notice;
  std::function<void(int rank, const tutti::control::Lease&)> on_lease;

 private:
  struct Packet {
    TimePoint arrival;
    std::size_t size = 0;
    Action deliver;
  };
  /// One way of a link. As in TCP, a lost packet holds up the rest, and is sent again ever later.
  struct Pipe {
    int from = 0;
    int to = 0;
    std::deque<Packet> queue{};
    Duration backoff{};
    bool closed = false;  ///< By its sender, or by a reset that its sender has got.
    bool lossy = false;   ///< What is on its way never arrives.
  };

  Duration delay();
  [[nodiscard]] Path path(int from, int to) const { return paths_ ? paths_(from, to) : Path::open; }
  [[nodiscard]] bool loses(int from, int to, std::size_t size) const;
  [[nodiscard]] bool rejects(int from, int to) const;
  void act(int rank, const Action& action);
  void enqueue(LinkId link, Pipe& pipe, std::size_t size, Action deliver);
  void pump(LinkId link, Pipe& pipe);
  void dial(int from, int to);
  void connect(int from, int to, std::uint64_t attempt, Duration backoff);
  void accept(int from, int to, std::uint64_t attempt);
  void fail_dial(int from, int to, std::uint64_t attempt, tutti::control::DialError error,
                 bool proves_exit = false);
  Pipe& pipe_from(int rank, LinkId link);
  void close(int from, LinkId link, bool orderly);
  /// That end of the link gets a reset.
  void reset(int rank, LinkId link);

  std::mt19937 random_;
  Duration longest_delay_;
  TimePoint now_ = TimePoint() + std::chrono::hours(1);
  std::multimap<TimePoint, Action> events_;
  std::function<Path(int, int)> paths_;
  std::uint64_t attempts_ = 0;
  std::deque<Node> nodes_;
  std::deque<std::array<Pipe, 2>> links_;
};

}  // namespace test
