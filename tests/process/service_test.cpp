// samples/service, driven with curl and wrk.

#include <cstring>
#include <regex>

#include "support/folder.hpp"
#include "support/job.hpp"

namespace test {
namespace {

std::string first_match(const std::string& text, const char* pattern) {
  std::smatch match;
  REQUIRE_MESSAGE(std::regex_search(text, match, std::regex(pattern)), text);
  return match.str(1);
}

/// A service whose ranks print their process ids.
class Served {
 public:
  Served(int ranks, const std::string& model, const char* device = "cpu",
         const char* timeout = "30")
      : job({program("tutti"), "run", "-n", std::to_string(ranks), "--respawn", "2", "--", "sh",
             "-c", "echo rank $RANK is $$; exec \"$@\"", "sh", program("service"), model,
             "--device", device, "--timeout", timeout, "--port",
             std::to_string(port.endpoint().port)}) {
    std::string pixels(784, '\0');
    for (std::size_t i = 0; i < pixels.size(); ++i)
      pixels[i] = static_cast<char>((i * 7 % 200) + 1);
    std::ofstream(image) << pixels;
    REQUIRE_MESSAGE(job.await_output("serving at"), job.output());
    REQUIRE(job.await_output(" is ", ranks));
  }

  [[nodiscard]] std::vector<std::string> curl(const std::string& path,
                                              const std::string& body = {}) const {
    std::vector<std::string> words{"curl",
                                   "-sS",
                                   "--max-time",
                                   "20",
                                   "--noproxy",
                                   "*",
                                   "-w",
                                   "status %{http_code}",
                                   "http://" + port.address() + path};
    if (!body.empty()) words.insert(words.end(), {"--data-binary", body});
    return words;
  }
  [[nodiscard]] std::string ask(const std::string& path, const std::string& body = {}) const {
    Command client(curl(path, body));
    client.finish();
    return client.output();
  }
  [[nodiscard]] std::vector<std::string> prediction() const {
    return curl("/predict", "@" + image);
  }
  [[nodiscard]] std::vector<double> scores() const {
    std::istringstream list(first_match(ask("/predict", "@" + image), R"(\[(.*)\]\}\nstatus 200)"));
    std::vector<double> all;
    for (std::string each; std::getline(list, each, ',');) all.push_back(std::stod(each));
    return all;
  }
  [[nodiscard]] double metric(const std::string& name) const {
    return std::stod(first_match(ask("/metrics"), ("\n" + name + " ([0-9]+)").c_str()));
  }
  void signal(int rank, int number) const {
    ::kill(std::stoi(first_match(job.output(),
                                 ("rank " + std::to_string(rank) + " is ([0-9]+)").c_str())),
           number);
  }
  /// Returns once the batcher has the request.
  void await_waiting(int requests) const {
    REQUIRE(eventually([&] { return metric("service_waiting") == requests; }));
  }

  Folder folder;
  std::string image = folder.path() + "/image";
  Port port;
  Command job;
};

std::string train_model(const Folder& folder) {
  const std::string model = folder.path() + "/model";
  Command train(
      {program("train"), "--generated", "--device", "cpu", "--steps", "20", "--save", model});
  REQUIRE_MESSAGE(train.finish() == 0, train.output());
  return model;
}

/// In double precision, straight from the file's format.
std::vector<double> reference_scores(const std::string& model, const std::string& image) {
  const std::string bytes = read_file(model);
  const auto word = [&]<class T>(std::size_t index, T value) {
    std::memcpy(&value, &bytes.at(4 * index), sizeof value);
    return value;
  };
  std::vector<double> values;
  for (const char pixel : read_file(image))
    values.push_back(static_cast<unsigned char>(pixel) / 255.0);
  for (std::size_t layer = 0, next = 8; layer < 3; ++layer) {
    values.push_back(1);
    std::vector<double> outputs(word(5 + layer, 0U));
    for (const double input : values) {
      for (double& output : outputs) output += input * word(next++, 0.0F);
    }
    for (double& output : outputs) output = layer < 2 ? std::max(output, 0.0) : output;
    values = outputs;
  }
  return values;
}

void check_scores(const Served& served, const std::string& model) {
  const std::vector<double> scores = served.scores();
  const std::vector<double> expected = reference_scores(model, served.image);
  REQUIRE(scores.size() == 10);
  for (std::size_t i = 0; i < scores.size(); ++i)
    CHECK(scores[i] == doctest::Approx(expected[i]).epsilon(1e-3));
}

void lose_a_rank(const char* device) {
  const Folder folder;
  const std::string model = train_model(folder);
  Served served(3, model, device);
  check_scores(served, model);
  served.signal(2, SIGSTOP);
  Command doomed(served.prediction());
  served.await_waiting(1);
  served.signal(2, SIGKILL);
  doomed.finish();
  CHECK_HAS(doomed.output(), "status 503");
  CHECK_HAS(doomed.output(), "rank 2 (host");
  check_scores(served, model);
  REQUIRE_MESSAGE(served.job.await_output("with 3 ranks", 2), served.job.output());
  check_scores(served, model);

  // The next rank takes the port over.
  served.signal(0, SIGKILL);
  REQUIRE_MESSAGE(served.job.await_output("with 3 ranks", 3), served.job.output());
  check_scores(served, model);
  served.job.signal(SIGTERM);
  served.job.finish();
  CHECK_MESSAGE(!contains(served.job.output(), "service: "), served.job.output());
}

}  // namespace

TEST_SUITE("service") {
  TEST_CASE(
      "the service gives the model's scores on any number of ranks, and after a long silence") {
    const Folder folder;
    const std::string model = train_model(folder);
    check_scores(Served(1, model), model);
    const Served served(3, model, "cpu", "2");
    check_scores(served, model);
    std::this_thread::sleep_for(5s);
    check_scores(served, model);
    CHECK(served.metric("service_ranks") == 3);
    CHECK_HAS(served.ask("/metrics"), "operation=\"reduce\"");
    CHECK_HAS(served.ask("/predict", "short"), "the body has 5 bytes; send 784");
    CHECK_HAS(served.ask("/predict", std::string(10000, 'x')), "status 413");
    CHECK_HAS(served.ask("/"), "status 404");
  }

  TEST_CASE("a model of the first format opens, and a damaged one is refused by name") {
    const std::string first = TUTTI_TEST_FILES "/model-version-1.bin";
    check_scores(Served(2, first), first);
    const Folder folder;
    const std::string file = folder.path() + "/model";
    const std::string whole = read_file(first);
    const std::map<std::string, std::string> damage{
        {"holds no model", "weights"},
        {"is cut short", whole.substr(0, 999)},
        {"newer than", std::string(whole).replace(8, 1, "\2")},
        {"is damaged", std::string(whole).replace(23, 1, "\xff")}};
    for (const auto& [words, content] : damage) {
      std::ofstream(file) << content;
      Command service({program("service"), file});
      CHECK(service.finish() == 1);
      CHECK((contains(service.output(), file) && contains(service.output(), words)));
    }
    Command train({program("train"), "--save", folder.path() + "/no/model"});
    CHECK(train.finish() == 2);
    CHECK_HAS(train.output(), "cannot write");
  }

  TEST_CASE("the service exits with 2 for a refused flag, and with 0 after its help") {
    CHECK(Command({program("service")}).finish() == 2);
    CHECK(Command({program("service"), "model", "--address", "here"}).finish() == 2);
    CHECK(Command({program("service"), "--help"}).finish() == 0);
  }

  TEST_CASE("under wrk the service batches, and a client that hangs up harms no one") {
    const Folder folder;
    const std::string model = train_model(folder);
    const Served served(2, model);
    served.signal(1, SIGSTOP);
    Command quitter(served.prediction());
    served.await_waiting(1);
    Command patient(served.prediction());
    served.await_waiting(2);
    quitter.signal(SIGKILL);
    quitter.finish();
    served.signal(1, SIGCONT);
    patient.finish();
    CHECK_HAS(patient.output(), "status 200");

    std::ofstream(folder.path() + "/post.lua")
        << "wrk.method = 'POST'; wrk.body = string.rep('x', 784)";
    Command wrk({"wrk", "-t1", "-c32", "-d2s", "--timeout", "20s", "-s",
                 folder.path() + "/post.lua", "http://" + served.port.address() + "/predict"});
    CHECK(wrk.finish() == 0);
    CHECK_MESSAGE((!contains(wrk.output(), "Non-2xx") && !contains(wrk.output(), "errors")),
                  wrk.output());
    CHECK(served.metric("service_answered_total") > served.metric("service_batches_total"));
    CHECK(served.metric("service_refused_total") == 0);
    check_scores(served, model);
  }

  TEST_CASE("a killed rank gives the requests in flight a 503, and the service resumes") {
    lose_a_rank("cpu");
  }

  TEST_CASE("the next rank waits for a port that the lost rank 0 still holds") {
    const Folder folder;
    const std::string model = train_model(folder);
    Served served(3, model, "cpu", "6");
    served.signal(0, SIGSTOP);
    REQUIRE_MESSAGE(served.job.await_output("on 'world'", 2), served.job.output());
    std::this_thread::sleep_for(1s);
    served.signal(0, SIGKILL);
    REQUIRE_MESSAGE(served.job.await_output("serving at", 2), served.job.output());
    check_scores(served, model);
    CHECK_MESSAGE(!contains(served.job.output(), "service: "), served.job.output());
  }

  TEST_CASE("SIGTERM lets the requests that have come finish, and takes no more") {
    const Folder folder;
    Served served(2, train_model(folder));
    served.signal(1, SIGSTOP);
    Command running(served.prediction());
    served.await_waiting(1);
    Command queued(served.prediction());
    served.await_waiting(2);
    served.signal(0, SIGTERM);
    CHECK(eventually([&] { return contains(served.ask("/metrics"), "status 000"); }));
    served.job.signal(SIGTERM);  // Which also wakes rank 1.
    for (Command* client : {&running, &queued}) {
      client->finish();
      CHECK_HAS(client->output(), "status 200");
    }
    served.job.finish();
    CHECK(served.job.last_line() == "tutti run: stopped by SIGTERM; ranks 0-1 finished");
  }
}

TEST_SUITE("gpu-service") {
  TEST_CASE("on the GPU too, the service gives the model's scores and outlives a rank") {
    lose_a_rank("gpu");
  }
}

}  // namespace test
