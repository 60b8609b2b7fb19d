// The real protocol over a simulated network and clock.

#include "control/membership.hpp"

#include <bit>
#include <deque>
#include <map>
#include <optional>
#include <random>

#include "support/checks.hpp"

namespace test {
namespace {

using tutti::control::Bytes;
using tutti::control::Frame;
using tutti::control::Membership;
using tutti::control::Notice;
using tutti::core::TimePoint;
using LinkId = Membership::LinkId;

constexpr auto liveness = 2000ms;

class Network {
 public:
  enum class State : std::uint8_t { running, frozen, gone };

  struct Node final : Membership::Port {
    Node(Network& network, int rank) : network(network), rank(rank) {}
    void dial(int to) override { network.dial(rank, to); }
    void send(LinkId link, Frame frame) override {
      network.send(rank, link, Bytes(frame.begin(), frame.end()));
    }
    void close(LinkId link) override { network.send(rank, link, std::nullopt); }
    void deliver(const Notice& notice) override { heard.push_back(notice); }

    /// How many times it has heard this of `subject`.
    [[nodiscard]] auto told(Notice::Type type, int subject) const {
      return std::ranges::count_if(
          heard, [&](const Notice& each) { return each.type == type && each.rank == subject; });
    }

    Network& network;
    int rank;
    State state = State::running;
    bool leaving = false;
    std::optional<Membership> membership;
    TimePoint tick_at;
    std::deque<std::function<void()>> backlog;
    std::vector<Notice> heard;
    std::size_t links = 0;
  };

  Network(int size, unsigned seed) : random_(seed) {
    for (int rank = 0; rank < size; ++rank) {
      Node& node = nodes_.emplace_back(*this, rank);
      node.membership.emplace(node, Membership::Settings{rank, size, liveness, liveness / 5}, now_);
      at(rank, now_, [] {});
    }
    run(100ms);
  }

  Node& operator[](int rank) { return nodes_.at(static_cast<std::size_t>(rank)); }
  [[nodiscard]] TimePoint now() const { return now_; }

  void run(Clock::duration length) {
    const TimePoint end = now_ + length;
    while (!events_.empty() && events_.begin()->first <= end) {
      const auto event = events_.extract(events_.begin());
      now_ = event.key();
      event.mapped()();
    }
    now_ = end;
  }

  void kill(int rank) {
    (*this)[rank].state = State::gone;
    for (LinkId id = 0; id < links_.size(); ++id) {
      if (links_[id].ranks[0] == rank || links_[id].ranks[1] == rank) send(rank, id, std::nullopt);
    }
  }
  void leave(int rank) {
    at(rank, now_, [this, rank] {
      (*this)[rank].leaving = true;
      (*this)[rank].membership->leave(now_);
    });
  }
  void thaw(int rank) {
    (*this)[rank].state = State::running;
    for (auto& action : std::exchange((*this)[rank].backlog, {})) at(rank, now_, std::move(action));
  }

 private:
  struct Link {
    std::array<int, 2> ranks;
    std::array<TimePoint, 2> last_arrival{};
  };

  TimePoint soon() { return now_ + std::chrono::microseconds(50 + (random_() % 3000)); }

  void at(int rank, TimePoint time, std::function<void()> action) {
    events_.emplace(time, [this, rank, action = std::move(action)] {
      Node& node = (*this)[rank];
      if (node.state == State::frozen) node.backlog.push_back(action);
      if (node.state != State::running) return;
      action();
      const TimePoint next = node.membership->tick(now_);
      if (node.leaving && node.membership->goodbye_heard()) return kill(rank);
      if (next == tutti::core::never || (node.tick_at > now_ && node.tick_at <= next)) return;
      at(rank, node.tick_at = next, [] {});
    });
  }

  void dial(int from, int to) {
    events_.emplace(soon(), [this, from, to] {
      if ((*this)[to].state == State::frozen) return;
      if ((*this)[to].state == State::gone) {
        return at(from, soon(),
                  [this, from, to] { (*this)[from].membership->dial_failed(to, "refused", now_); });
      }
      const LinkId id = links_.size();
      const TimePoint welcomed = soon();
      links_.push_back({{from, to}, {welcomed, now_}});
      ++(*this)[from].links;
      ++(*this)[to].links;
      at(to, now_,
         [this, from, to, id] { (*this)[to].membership->link_up(id, from, false, now_); });
      at(from, welcomed,
         [this, from, to, id] { (*this)[from].membership->link_up(id, to, true, now_); });
      if ((*this)[from].state == State::gone) send(from, id, std::nullopt);
    });
  }

  /// In order on each link. No frame means that the sender has closed it.
  void send(int from, LinkId id, const std::optional<Bytes>& frame) {
    Link& link = links_[id];
    const std::size_t end = link.ranks[0] == from ? 1 : 0;
    link.last_arrival[end] = std::max(link.last_arrival[end], soon());
    at(link.ranks[end], link.last_arrival[end], [this, to = link.ranks[end], id, frame] {
      Membership& membership = *(*this)[to].membership;
      frame ? membership.receive(id, *frame, now_) : membership.link_down(id, now_);
    });
  }

  std::mt19937 random_;
  TimePoint now_ = TimePoint() + 1h;
  std::multimap<TimePoint, std::function<void()>> events_;
  std::deque<Node> nodes_;
  std::deque<Link> links_;
};

constexpr auto lost = Notice::Type::lost;

}  // namespace

TEST_SUITE("unit") {
  TEST_CASE("a quiet job keeps few links and suspects nobody") {
    Network network(200, 1);
    network.run(5 * liveness);
    for (int rank = 0; rank < 200; ++rank) {
      CHECK(network[rank].heard.empty());
      CHECK(network[rank].links <= 2 * std::bit_width(200U));
    }
  }

  TEST_CASE("deaths and goodbyes reach every survivor once, and are never confused") {
    for (unsigned seed = 0; seed < 150; ++seed) {
      CAPTURE(seed);
      std::mt19937 random(seed);
      const int size = 2 + static_cast<int>(random() % 30);
      Network network(size, seed);
      // With most ranks gone, the rest must find each other anew.
      const bool killing = seed % 2 == 0;
      std::vector<int> gone;
      for (int rank = 0; rank < size; ++rank) {
        if (random() % 5 == 0) continue;
        gone.push_back(rank);
        killing ? network.kill(rank) : network.leave(rank);
        network.run(std::chrono::milliseconds(random() % 3));
      }
      network.run(liveness / 2);
      for (int rank = 0; rank < size; ++rank) {
        const Network::Node& node = network[rank];
        CHECK((node.state == Network::State::gone) == std::ranges::binary_search(gone, rank));
        if (node.state == Network::State::gone) continue;
        CHECK(node.heard.size() == gone.size());
        for (const int other : gone)
          CHECK(node.told(killing ? lost : Notice::Type::exited, other) == 1);
      }
    }
  }

  TEST_CASE("a frozen rank is named at the liveness timeout, and learns of it when it wakes") {
    Network network(12, 3);
    network[5].state = Network::State::frozen;
    network.run(liveness / 2);
    CHECK(network[0].heard.empty());
    network.run((liveness / 2) + 50ms);
    network.thaw(5);
    network.run(3 * liveness);
    for (int rank = 0; rank < 12; ++rank) {
      REQUIRE(network[rank].heard.size() == 1);
      CHECK(network[rank].told(lost, 5) == 1);
      CHECK(network[rank].heard[0].cause.code == Errc::peer_frozen);
    }
  }

  TEST_CASE("a job that is stopped and continued as a whole goes on") {
    Network network(6, 4);
    for (int rank = 0; rank < 6; ++rank) network[rank].state = Network::State::frozen;
    network.run(10 * liveness);
    for (int rank = 0; rank < 6; ++rank) network.thaw(rank);
    network.run(3 * liveness);
    for (int rank = 0; rank < 6; ++rank) CHECK(network[rank].heard.empty());
  }
}

}  // namespace test
