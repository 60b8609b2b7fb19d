#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <vector>

namespace train {

inline constexpr std::size_t side = 28;
inline constexpr std::size_t pixels = side * side;
inline constexpr std::size_t classes = 10;

/// What the network is given for a pixel.
inline float intensity(std::uint8_t pixel) { return static_cast<float>(pixel) / 255; }

struct Examples {
  std::vector<std::uint8_t> images;
  std::vector<std::uint8_t> labels;
};

struct Dataset {
  Examples training;
  Examples test;
};

/// Reads Fashion-MNIST's four IDX files, gzipped or not. Throws with the file and what is wrong.
Dataset read_dataset(const std::filesystem::path& directory);

/// Noisy copies of ten random patterns: the same on every rank, and no measure of a model.
Dataset generate_dataset();

}  // namespace train
