#pragma once

#include <deque>
#include <map>

#include "control/agreement.hpp"
#include "control/leases.hpp"

namespace tutti::control {

/// All that one rank says over its control links: the membership, and on top of it the agreements
/// and the leases. It does no I/O, so a simulation runs the same code.
class Overlay final : Agreement::Port {
 public:
  /// None of these may call back before it returns.
  class Host : public control::Port, public Leases::Holder {
   public:
    /// A notice that is new here, and that this rank did not `publish`.
    virtual void deliver(const Notice& notice) = 0;
    virtual void hurry(const Motion& motion) = 0;
    /// Why this process cannot accept links now, or nothing.
    [[nodiscard]] virtual std::string shortage() const { return {}; }

   protected:
    ~Host() = default;
  };

  Overlay(Host& host, const Membership::Settings& settings, core::TimePoint now)
      : membership(
            host, [this](const Notice& notice) { news_.push_back(notice); }, settings, now),
        leases(host, host, membership),
        host_(host),
        agreement_(*this, membership) {}

  // Call `tick` after each of these, after each call to the membership or the leases, and at the
  // time that it returns.
  void receive(LinkId link, Frame frame, core::TimePoint now);
  void publish(const Notice& notice, core::TimePoint now);
  /// Takes a notice as if it had come over a link.
  void learn(const Notice& notice, core::TimePoint now);
  /// Asks for a `pong` from `rank`, through any other ranks. All hear it.
  void ping(int rank, core::TimePoint now);
  void propose(const Motion& motion, core::TimePoint now);
  void vote(std::uint64_t instance, const Vote& vote) { agreement_.vote(instance, vote); }
  void decline(std::uint64_t group) { agreement_.decline(group); }
  core::TimePoint tick(core::TimePoint now);

  Membership membership;
  Leases leases;

 private:
  void send(LinkId link, Frame frame) override { host_.send(link, frame); }
  void announce(const Notice& notice) override { to_announce_.push_back(notice); }
  void hurry(const Motion& motion) override { host_.hurry(motion); }

  /// Says whether there were any.
  bool handle_notices(core::TimePoint now);
  void point_out_the_silent(const Notice& inquiry, core::TimePoint now);
  void carry_out(const Decision& decision, core::TimePoint now);

  Host& host_;
  Agreement agreement_;
  std::deque<Notice> news_;
  std::deque<Notice> to_announce_;
  std::map<int, std::uint32_t> last_pongs_;
};

}  // namespace tutti::control
