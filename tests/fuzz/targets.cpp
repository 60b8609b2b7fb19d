#include "fuzz/targets.hpp"

namespace fuzz {

std::vector<Target> all_targets() {
  std::vector<Target> all = control_targets();
  for (Target& target : text_targets()) all.push_back(std::move(target));
  all.push_back(data_target());
  return all;
}

}  // namespace fuzz
