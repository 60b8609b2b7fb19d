#pragma once

// A target gives any bytes to one parser, and uses what comes out as tutti would. It says whether
// they were accepted, and throws if a rule is broken.

#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "control/protocol/serialize.hpp"

namespace fuzz {

using Inputs = std::vector<std::string>;

struct Target {
  const char* name;
  bool (*run)(std::string_view input);
  Inputs seeds;            ///< It must accept each.
  unsigned slowness = 1;   ///< It gets that many times fewer rounds.
  bool is_signed = false;  ///< So it may refuse every mutation.
};

std::vector<Target> all_targets();
std::vector<Target> control_targets();
std::vector<Target> text_targets();
Target data_target();

inline void require(bool holds, const char* rule) {
  if (!holds) throw std::logic_error(rule);
}

inline tutti::control::Frame frame_of(std::string_view input) {
  return std::as_bytes(std::span(input));
}

inline std::string text_of(tutti::control::Frame frame) {
  return {reinterpret_cast<const char*>(frame.data()), frame.size()};
}

std::string wire(auto message) { return text_of(tutti::control::encode(std::move(message))); }

}  // namespace fuzz
