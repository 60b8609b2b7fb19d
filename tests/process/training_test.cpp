#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <numeric>
#include <optional>
#include <regex>

#include "support/checks.hpp"
#include "support/command.hpp"
#include "support/folder.hpp"

namespace test {
namespace {

namespace fs = std::filesystem;

std::string data_directory() {
  const char* const chosen = std::getenv("TUTTI_TEST_DATA");  // NOLINT(concurrency-mt-unsafe)
  return chosen != nullptr ? chosen : "/usr/share/datasets/fashion-mnist";
}

std::vector<double> numbers_after(const std::string& label, const std::string& text) {
  const std::regex pattern(label + " ([0-9.]+)");
  std::vector<double> numbers;
  std::for_each(std::sregex_iterator(text.begin(), text.end(), pattern), std::sregex_iterator(),
                [&](const std::smatch& match) { numbers.push_back(std::stod(match.str(1))); });
  return numbers;
}

/// The losses of the first steps, after which roundings have grown apart.
std::vector<double> first_losses(const std::string& ranks, const std::string& device,
                                 std::vector<std::string> words,
                                 std::optional<double> min_accuracy) {
  const std::string name =
      std::accumulate(words.begin(), words.end(), ranks + " ranks, " + device + ":",
                      [](const auto& all, const auto& word) { return all + " " + word; });
  words.front() = program(words.front());
  words.insert(words.begin(), {program("tutti"), "run", "-n", ranks, "--"});
  words.insert(words.end(), {"--device", device, "--data", data_directory(), "--log-every", "1"});
  if (!min_accuracy) words.insert(words.end(), {"--steps", "10"});
  Command run(words);
  REQUIRE_MESSAGE(run.finish() == 0, run.output());
  CHECK_HAS(run.output(), "all ranks hold identical weights");
  if (min_accuracy) {
    const double accuracy = numbers_after("test accuracy:", run.last_line()).at(0);
    MESSAGE(name, ": ", accuracy, "%, at ", numbers_after("step took", run.output()).at(0),
            " ms a step");
    CHECK(accuracy >= *min_accuracy);
  }
  std::vector<double> losses = numbers_after("loss", run.output());
  REQUIRE(losses.size() >= 10);
  losses.resize(10);
  return losses;
}

void check_training(const std::string& device) {
  const std::vector<double> alone = first_losses("1", device, {"train"}, 85);
  const auto check = [&](const std::string& ranks, const std::vector<std::string>& words,
                         std::optional<double> min_accuracy) {
    CAPTURE(ranks);
    CAPTURE(words.back());
    const auto close = [](double one, double other) { return std::abs(one - other) < 1e-3; };
    CHECK(std::ranges::equal(first_losses(ranks, device, words, min_accuracy), alone, close));
  };
  check("2", {"train"}, 85);
  check("4", {"train"}, 85);
  check("2", {"train", "--no-overlap", "--bucket-kib", "0"}, {});
  check("4", {"pipeline", "--stages", "2"}, 85);
  check("3", {"pipeline", "--stages", "3", "--microbatches", "5"}, {});
  check("3", {"pipeline", "--stages", "3", "--microbatches", "1"}, {});
}

void check_elastic_training(const std::string& device) {
  Command run({program("tutti"), "run", "-n", "4", "--respawn", "1", "--", program("elastic"),
               "--device", device, "--data", data_directory(), "--kill-rank", "0"});
  REQUIRE_MESSAGE(run.finish() == 0, run.output());
  CHECK_HAS(run.output(), "going on with 3 ranks, 0 of them new");
  CHECK_HAS(run.output(), "going on with 4 ranks, 1 of them new");
  CHECK_HAS(run.output(), "all ranks hold identical weights");
  const double accuracy = numbers_after("test accuracy:", run.output()).at(0);
  MESSAGE(device, ", 4 ranks to 3 to 4: ", accuracy, "%");
  CHECK(accuracy >= 85);
}

/// A folder with plain IDX files of a few blank images.
class TinyDataset {
 public:
  TinyDataset() {
    for (const std::string part : {"train", "t10k"}) {
      write(part + "-images-idx3-ubyte", {0x803, 6, 28, 28}, std::size_t{6} * 784);
      write(part + "-labels-idx1-ubyte", {0x801, 6}, 6);
    }
  }

  void write(const std::string& name, const std::vector<unsigned>& header, std::size_t bytes,
             char value = 1) const {
    std::ofstream file(fs::path(folder_.path()) / name, std::ios::binary);
    for (const unsigned number : header) {
      for (const unsigned shift : {24U, 16U, 8U, 0U}) file.put(static_cast<char>(number >> shift));
    }
    file << std::string(bytes, value);
  }

  void expect(int code, std::string_view words, const std::string& below = "") const {
    Command run({program("tutti"), "run", "-n", "4", "--", program("train"), "--device", "cpu",
                 "--batch", "3", "--data", folder_.path() + below});
    CHECK(run.finish() == code);
    CHECK_HAS(run.last_line(), words);
  }

 private:
  Folder folder_;
};

}  // namespace

TEST_SUITE("training") {
  TEST_CASE("train and pipeline reach 85% on the CPU, with one rank's losses") {
    check_training("cpu");
  }
  TEST_CASE("elastic does with a rank lost and replaced") { check_elastic_training("cpu"); }
}

TEST_SUITE("gpu-training") {
  TEST_CASE("train and pipeline reach 85% on the GPU, with one rank's losses") {
    check_training("gpu");
  }
  TEST_CASE("elastic does on the GPU with a rank lost and replaced") {
    check_elastic_training("gpu");
  }
}

TEST_SUITE("programs") {
  TEST_CASE_FIXTURE(TinyDataset, "train reads plain IDX files, and names what is wrong with one") {
    expect(0, "test accuracy: 100.00%");
    expect(1, "has no train-images-idx3-ubyte", "/elsewhere");
    write("t10k-labels-idx1-ubyte", {0x801, 6}, 6, 10);
    expect(1, "has the label 10");
    write("t10k-labels-idx1-ubyte", {0x801, 5}, 5);
    expect(1, "has 5 labels for 6 images");
    write("train-labels-idx1-ubyte", {0x801, 4000000000}, 6);
    write("train-images-idx3-ubyte", {0x803, 4000000000, 28, 28}, 784);
    expect(1, "is cut short");
    write("train-images-idx3-ubyte", {}, 100, '<');
    expect(1, "is not an IDX file");
  }

  TEST_CASE("train says when its data is generated") {
    Command run({program("train"), "--device", "cpu", "--generated", "--epochs", "1"});
    CHECK(run.finish() == 0);
    CHECK_HAS(run.output(), "generated images");
  }

  TEST_CASE("train learns the generated data at its default rate, on any number of ranks") {
    for (const char* ranks : {"1", "3"}) {
      CAPTURE(ranks);
      Command run({program("tutti"), "run", "-n", ranks, "--", program("train"), "--device", "cpu",
                   "--generated", "--steps", "100"});
      REQUIRE_MESSAGE(run.finish() == 0, run.output());
      CHECK(numbers_after("test accuracy:", run.last_line()).at(0) >= 95);
    }
  }

  TEST_CASE("the trainers exit with 2 for a refused flag, and with 0 after their help") {
    for (const char* name : {"train", "elastic", "pipeline"}) {
      CAPTURE(name);
      CHECK(Command({program(name), "--batch", "0"}).finish() == 2);
      CHECK(Command({program(name), "--no-such-flag"}).finish() == 2);
      CHECK(Command({program(name), "--help"}).finish() == 0);
    }
  }

  TEST_CASE("hello sums the ranks") {
    Command run({program("tutti"), "run", "-n", "3", "--", program("hello")});
    CHECK(run.finish() == 0);
    CHECK(run.count("of 3: 1 + ... + 3 = 6") == 3);
  }

  TEST_CASE("pipeline refuses ranks that make no whole pipelines") {
    Command run({program("pipeline"), "--device", "cpu", "--generated"});
    CHECK(run.finish() == 1);
    CHECK_HAS(run.output(), "start a multiple of --stages");
  }
}

}  // namespace test
