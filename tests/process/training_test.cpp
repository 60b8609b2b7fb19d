#include <cstdlib>
#include <filesystem>
#include <fstream>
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

void check_training(const std::string& device) {
  constexpr std::size_t first_steps = 10;
  std::vector<double> alone;
  for (const std::string ranks : {"1", "2", "4"}) {
    Command run({program("tutti"), "run", "-n", ranks, "--", program("train"), "--device", device,
                 "--data", data_directory(), "--log-every", "1"});
    REQUIRE_MESSAGE(run.finish() == 0, run.output());
    CHECK_HAS(run.output(), "all ranks hold identical weights");
    const std::vector<double> losses = numbers_after("loss", run.output());
    if (alone.empty()) alone = losses;
    double apart = 0;
    for (std::size_t step = 0; step < first_steps; ++step)
      apart = std::max(apart, std::abs(losses.at(step) - alone.at(step)));
    const double accuracy = numbers_after("test accuracy:", run.last_line()).at(0);
    MESSAGE(device, ", ", ranks, " ranks: ", accuracy, "%; the first losses are within ", apart,
            " of one rank's");
    CHECK(apart < 1e-3);
    CHECK(accuracy >= 85);
  }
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
  TEST_CASE("train reaches 85% on the CPU, alike on 1, 2 and 4 ranks") { check_training("cpu"); }
  TEST_CASE("elastic does with a rank lost and replaced") { check_elastic_training("cpu"); }
}

TEST_SUITE("gpu-training") {
  TEST_CASE("train reaches 85% on the GPU, alike on 1, 2 and 4 ranks") { check_training("gpu"); }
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

  TEST_CASE("hello sums the ranks") {
    Command run({program("tutti"), "run", "-n", "3", "--", program("hello")});
    CHECK(run.finish() == 0);
    CHECK(run.count("of 3: 1 + ... + 3 = 6") == 3);
  }

  TEST_CASE("tutti-bench checks every operation that it times") {
    for (const std::string operation :
         {"all_reduce", "broadcast", "all_gather", "reduce_scatter", "all_to_all", "sendrecv"}) {
      Command run({program("tutti"), "run", "-n", "3", "--", program("tutti-bench"), operation,
                   "--backend", "host", "-b", "12", "-e", "1M", "-f", "256", "-n", "10"});
      CHECK(run.finish() == 0);
      CHECK_HAS(run.output(), " 786432 ");
      CHECK_HAS(run.last_line(), "Wrong values: 0 OK");
    }
  }
}

}  // namespace test
