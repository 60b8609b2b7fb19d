#pragma once

#include "soak/jobs/plan.hpp"

namespace soak::jobs {

/// The nftables rules of a fault of the network, on the victims' machines, while it lives.
class Firewall {
 public:
  explicit Firewall(const Plan& plan);
  Firewall(const Firewall&) = delete;
  Firewall& operator=(const Firewall&) = delete;
  ~Firewall();

 private:
  [[nodiscard]] bool apply(const std::string& rules) const;

  const Plan& plan_;
};

}  // namespace soak::jobs
