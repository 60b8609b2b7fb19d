#pragma once

#include <deque>
#include <map>

#include "control/consensus/leases.hpp"
#include "control/consensus/paxos.hpp"

namespace tutti::control {

/// The protocol on one rank's control links: membership, and on top of it Paxos and the leases. It
/// does no I/O, so a simulation runs the same code.
class ControlProtocol final : Paxos::Port {
 public:
  /// None of these may call back before it returns.
  class Host : public control::Port, public Leases::Holder {
   public:
    /// A notice that is new here, and that this rank did not `publish`.
    virtual void deliver(const GossipMessage& notice) = 0;
    virtual void half_window_elapsed(const ViewChange& change) = 0;
    /// Why this process cannot accept links now, or nothing.
    [[nodiscard]] virtual std::string shortage() const { return {}; }

   protected:
    ~Host() = default;
  };

  ControlProtocol(Host& host, const Membership::Settings& settings, core::TimePoint now)
      : membership(
            host, [this](const GossipMessage& notice) { to_deliver_.push_back(notice); }, settings,
            now),
        leases(host, host, membership),
        host_(host),
        paxos_(*this, membership) {}

  // Call `tick` after each of these, after each call to the membership or the leases, and at the
  // time that it returns.
  void receive(LinkId link, Frame frame, core::TimePoint now);
  void publish(const GossipMessage& notice, core::TimePoint now);
  /// Takes a notice as if it had come over a link.
  void learn(const GossipMessage& notice, core::TimePoint now);
  /// Asks for a `pong` from `rank`, through any other ranks. All hear it.
  void ping(int rank, core::TimePoint now);
  void propose(const ViewChange& change, core::TimePoint now);
  void vote(std::uint64_t instance, const Vote& vote) { paxos_.vote(instance, vote); }
  void decline(std::uint64_t group) { paxos_.decline(group); }
  core::TimePoint tick(core::TimePoint now);

  Membership membership;
  Leases leases;

 private:
  void send(LinkId link, Frame frame) override { host_.send(link, frame); }
  void announce(const GossipMessage& notice) override { to_announce_.push_back(notice); }
  void half_window_elapsed(const ViewChange& change) override { host_.half_window_elapsed(change); }

  /// Returns true if there were any.
  bool handle_notices(core::TimePoint now);
  void report_silent_neighbours(const GossipMessage& query, core::TimePoint now);
  void apply_decision(const Decision& decision, core::TimePoint now);

  Host& host_;
  Paxos paxos_;
  std::deque<GossipMessage> to_deliver_;
  std::deque<GossipMessage> to_announce_;
  std::map<int, std::uint32_t> last_pongs_;
};

}  // namespace tutti::control
