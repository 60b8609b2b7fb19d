#pragma once

#include <deque>

#include "control/agreement.hpp"

namespace tutti::control {

/// All that one rank says over its control links: the membership, and the agreements on top of it.
/// It does no I/O, so a simulation runs the same code.
class Overlay final : Membership::Port, Agreement::Port {
 public:
  using LinkId = Membership::LinkId;

  /// None of these may call back before it returns.
  class Host : public Membership::Port {
   public:
    virtual void hurry(const Motion& motion) = 0;

   protected:
    ~Host() = default;
  };

  Overlay(Host& host, const Membership::Settings& settings, core::TimePoint now)
      : membership(*this, settings, now), host_(host), agreement_(*this, membership) {}

  // Call `tick` after each of these, after each call to the membership, and at the time that it
  // returns.
  void receive(LinkId link, Frame frame, core::TimePoint now);
  void publish(const Notice& notice, core::TimePoint now);
  /// Takes a notice as if it had come over a link.
  void learn(const Notice& notice, core::TimePoint now);
  void propose(const Motion& motion, core::TimePoint now);
  void vote(std::uint64_t instance, const Vote& vote) { agreement_.vote(instance, vote); }
  void decline(std::uint64_t group) { agreement_.decline(group); }
  core::TimePoint tick(core::TimePoint now);

  Membership membership;

 private:
  void dial(int rank) override { host_.dial(rank); }
  [[nodiscard]] std::string describe_way(int rank) const override {
    return host_.describe_way(rank);
  }
  void send(LinkId link, Frame frame) override { host_.send(link, frame); }
  void close(LinkId link) override { host_.close(link); }
  void deliver(const Notice& notice) override { news_.push_back(notice); }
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
};

}  // namespace tutti::control
