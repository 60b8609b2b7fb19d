#pragma once

// A trained perceptron on disk. All is little-endian: the 8 bytes "tutti-nn", then as 32-bit
// numbers the format's version (1), the count of widths and the widths, and then the weights.

#include <cstdint>
#include <filesystem>
#include <vector>

namespace train {

struct Model {
  std::vector<std::uint32_t> widths;  ///< Of the input, and then of each layer.
  /// Layer after layer, each with a row for each input and a last one for the bias.
  std::vector<float> weights;
};

/// Each throws with the file and what is wrong. Saving replaces the file in one step.
void save_model(const Model& model, const std::filesystem::path& file);
Model load_model(const std::filesystem::path& file);

}  // namespace train
