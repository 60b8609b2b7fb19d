#include "model_file.hpp"

#include <algorithm>
#include <array>
#include <cerrno>
#include <cmath>
#include <fstream>
#include <span>
#include <stdexcept>
#include <string>

namespace train {
namespace {

namespace fs = std::filesystem;

constexpr std::uint32_t format_version = 1;

struct Heading {
  std::array<char, 8> mark{'t', 'u', 't', 't', 'i', '-', 'n', 'n'};
  std::uint32_t version = format_version;
  std::uint32_t widths = 0;
};

template <class T>
void write(std::ostream& out, std::span<const T> values) {
  out.write(reinterpret_cast<const char*>(values.data()), std::ssize(std::as_bytes(values)));
}

template <class T>
bool read(std::istream& in, std::span<T> values) {
  return in.read(reinterpret_cast<char*>(values.data()), std::ssize(std::as_bytes(values))).good();
}

}  // namespace

void save_model(const Model& model, const fs::path& file) {
  const fs::path draft = file.string() + ".part";
  const Heading heading{.widths = static_cast<std::uint32_t>(model.widths.size())};
  std::ofstream out(draft, std::ios::binary);
  write(out, std::span(&heading, 1));
  write(out, std::span(model.widths));
  write(out, std::span(model.weights));
  out.close();
  std::error_code error(out ? 0 : errno, std::generic_category());
  if (!error) fs::rename(draft, file, error);
  if (!error) return;
  const std::string why = error.message();
  fs::remove(draft, error);
  throw std::runtime_error("cannot write " + file.string() + ": " + why +
                           "; give a file in a folder that you may write");
}

Model load_model(const fs::path& file) {
  const auto require = [&](bool rule, const std::string& problem) {
    if (rule) return;
    throw std::runtime_error(file.string() + " " + problem + "; give a file from `train --save`");
  };
  std::error_code error;
  const std::uintmax_t size = fs::file_size(file, error);
  require(!error, "cannot be read: " + error.message());
  std::ifstream in(file, std::ios::binary);
  Heading heading;
  require(read(in, std::span(&heading, 1)) && heading.mark == Heading{}.mark, "holds no model");
  require(heading.version <= format_version, "has the format " + std::to_string(heading.version) +
                                                 ", which is newer than this program");
  require(heading.version != 0 && heading.widths >= 2 && heading.widths <= 64, "is damaged");

  Model model{std::vector<std::uint32_t>(heading.widths), {}};
  require(read(in, std::span(model.widths)), "is cut short");
  std::uintmax_t count = 0;
  for (std::size_t i = 1; i < model.widths.size(); ++i) {
    require(model.widths[i] != 0 && std::max(model.widths[i - 1], model.widths[i]) <= 1U << 20U,
            "is damaged");
    count += (std::uintmax_t{model.widths[i - 1]} + 1) * model.widths[i];
  }
  require(size == sizeof heading + (4 * (heading.widths + count)), "is cut short, or too long");
  model.weights.resize(count);
  require(read(in, std::span(model.weights)), "is cut short");
  require(std::ranges::all_of(model.weights, [](float weight) { return std::isfinite(weight); }),
          "has weights that are not finite");
  return model;
}

}  // namespace train
