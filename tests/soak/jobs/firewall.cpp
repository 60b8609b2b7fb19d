#include "soak/jobs/firewall.hpp"

#include <sys/wait.h>

#include <stdexcept>
#include <vector>

#include "cli/process.hpp"
#include "core/util/text.hpp"

namespace soak::jobs {

Firewall::Firewall(const Plan& plan) : plan_(plan) {
  std::string addresses;
  for (int rank = 0; rank < plan.size; ++rank) {
    if (has(plan.others, rank))
      addresses += tutti::core::format("10.0.0.{}, ", plan.machine_of(rank));
  }
  // The firewall's own resets pass through it too.
  const std::array actions{"drop", "meta length > 600 drop",
                           "tcp flags & rst == 0 reject with tcp reset"};
  const auto chain = [&](const char* hook, const char* field) {
    return tutti::core::format(
        "add chain inet fault {} {{ type filter hook {} priority 0; }}; add rule inet fault {} ip "
        "{} {{ {}}} {}; ",
        hook, hook, hook, field, addresses, actions.at(static_cast<std::size_t>(plan.action)));
  };
  const std::string rules =
      tutti::core::format("add table inet fault; {}{}", plan.inbound ? chain("input", "saddr") : "",
                          plan.outbound ? chain("output", "daddr") : "");
  if (!apply(rules)) throw std::runtime_error("nft has refused: " + rules);
}

// Rules that stay would make the next job fail, so a failure here does not go unseen.
Firewall::~Firewall() { std::ignore = apply("delete table inet fault"); }

bool Firewall::apply(const std::string& rules) const {
  std::vector<tutti::cli::Child> children;
  for (int rank = 0; rank < plan_.size; ++rank) {
    if (!has(plan_.victims, rank)) continue;
    children.push_back(tutti::cli::spawn(
        {"nsenter", tutti::core::format("--net=/run/netns/node{}", plan_.machine_of(rank)), "nft",
         rules},
        {}, false));
  }
  bool applied = true;
  for (const tutti::cli::Child& child : children) {
    int status = 0;
    applied = ::waitpid(child.pid, &status, 0) > 0 && status == 0 && applied;
  }
  return applied;
}

}  // namespace soak::jobs
