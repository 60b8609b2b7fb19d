#include "dataset.hpp"

#include <zlib.h>

#include <algorithm>
#include <array>
#include <memory>
#include <random>
#include <stdexcept>
#include <string>

namespace train {
namespace {

namespace fs = std::filesystem;
using std::to_string;

/// An array of bytes, after a magic number and big-endian sizes. zlib reads plain files too.
class IdxFile {
 public:
  IdxFile(const fs::path& directory, const std::string& stem, int dimensions) {
    const std::string kind = "idx" + to_string(dimensions) + "-ubyte";
    // Some archivers turn the dash into a dot, or unpack each file into a folder of its name.
    const std::array names{stem + "-" + kind, stem + "." + kind};
    for (const std::string& name : names) {
      for (const fs::path& path :
           {directory / name, directory / (name + ".gz"), directory / name / name}) {
        if (std::error_code ignored; path_.empty() && fs::is_regular_file(path, ignored))
          path_ = path;
      }
    }
    if (path_.empty()) {
      throw std::runtime_error(
          directory.string() + " has no " + stem + "-" + kind +
          " or .gz of it; give --data the folder with Fashion-MNIST's four files");
    }
    file_.reset(gzopen(path_.c_str(), "rb"));
    if (!file_) reject("cannot be opened");
    if (number() != 0x800U + static_cast<unsigned>(dimensions)) {
      reject("is not an IDX file of bytes in " + to_string(dimensions) + " dimensions");
    }
  }

  std::size_t number() {
    std::size_t value = 0;
    for (const std::uint8_t byte : bytes(4)) value = (value << 8U) | byte;
    return value;
  }

  /// In pieces, so that a damaged size costs no more memory than the file holds.
  std::vector<std::uint8_t> bytes(std::size_t count) {
    std::vector<std::uint8_t> all;
    while (all.size() < count) {
      const std::size_t start = all.size();
      const auto piece = static_cast<unsigned>(std::min<std::size_t>(count - start, 1U << 20U));
      all.resize(start + piece);
      if (gzread(file_.get(), &all[start], piece) != static_cast<int>(piece))
        reject("is cut short or damaged");
    }
    return all;
  }

  /// Reading to the end also makes zlib verify the checksum.
  void expect_end() {
    int error = Z_OK;
    const bool more = gzgetc(file_.get()) != -1;
    gzerror(file_.get(), &error);
    if (more || error != Z_OK) reject("is damaged, or longer than its header says");
  }

  [[noreturn]] void reject(const std::string& problem) const {
    throw std::runtime_error(path_.string() + " " + problem + "; fetch Fashion-MNIST again");
  }

 private:
  fs::path path_;
  std::unique_ptr<gzFile_s, decltype(&gzclose)> file_{nullptr, gzclose};
};

Examples read_examples(const fs::path& directory, const std::string& part) {
  IdxFile images(directory, part + "-images", 3);
  IdxFile labels(directory, part + "-labels", 1);
  const std::size_t count = images.number();
  const std::size_t height = images.number();
  const std::size_t width = images.number();
  if (count == 0 || height != side || width != side) {
    images.reject("has " + to_string(count) + " images of " + to_string(width) + " by " +
                  to_string(height) + " pixels, and this model needs some of 28 by 28");
  }
  if (const std::size_t own = labels.number(); own != count) {
    labels.reject("has " + to_string(own) + " labels for " + to_string(count) + " images");
  }
  Examples examples{images.bytes(count * pixels), labels.bytes(count)};
  images.expect_end();
  labels.expect_end();
  if (const unsigned most = std::ranges::max(examples.labels); most >= classes) {
    labels.reject("has the label " + to_string(most) + ", and the classes go from 0 to 9");
  }
  return examples;
}

}  // namespace

Dataset read_dataset(const fs::path& directory) {
  return {read_examples(directory, "train"), read_examples(directory, "t10k")};
}

Dataset generate_dataset() {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): ranks must agree
  // Most pixels are dark. A brightness that all images share would make the default rate diverge.
  const auto speck = [&](unsigned limit) { return random() % 4 == 0 ? random() % limit : 0; };
  std::array<std::array<std::uint8_t, pixels>, classes> patterns{};
  for (auto& pattern : patterns) {
    for (std::uint8_t& pixel : pattern) pixel = static_cast<std::uint8_t>(speck(64));
  }
  const auto draw = [&](std::size_t count) {
    Examples examples;
    while (examples.labels.size() < count) {
      const std::uint8_t label = examples.labels.emplace_back(random() % classes);
      for (const std::uint8_t pixel : patterns[label]) {
        examples.images.push_back(static_cast<std::uint8_t>(pixel + speck(192)));
      }
    }
    return examples;
  };
  return {draw(20000), draw(2000)};
}

}  // namespace train
