// The classifier of train/, cut into stages that each have some of its layers. The ranks form
// pipelines, and those at the same stage of different pipelines sum their gradients. Try:
//   tutti run -n 4 -- ./pipeline --stages 2

#include <algorithm>
#include <optional>
#include <stdexcept>
#include <string>

#include "train/program.hpp"
#include "train/worker.hpp"

namespace {

using asio::awaitable;
using train::Indices;
using train::Network;

class Stage {
 public:
  /// `line` has the stages of this rank's pipeline, and `copies` this stage of all pipelines.
  Stage(train::Supplies& supplies, tutti::Group line, tutti::Group copies)
      : data_(supplies.data),
        line_(std::move(line)),
        copies_(std::move(copies)),
        passes_(supplies.arguments.microbatches),
        lead_(std::min(static_cast<std::size_t>(line_.size() - 1 - line_.rank()), passes_)),
        course_(data_, supplies.arguments.settings),
        network_(std::move(supplies.kernels),
                 {.most_rows = course_.batch(),
                  .passes = lead_ + 1,
                  .first_layer = first_layer_of(line_.rank()),
                  .end_layer = first_layer_of(line_.rank() + 1)},
                 supplies.arguments.settings.seed) {}

  awaitable<void> run(tutti::Group world) {
    while (!course_.finished()) co_await step(world);
    const std::size_t correct = co_await test();
    std::vector<float> state;
    co_await compute_([&] { state = network_.state(); });
    co_await course_.conclude(world, copies_, std::move(state), correct);
  }

 private:
  /// The passes whose values or gradients go to a neighbour, or come from one.
  struct Trade {
    std::optional<std::size_t> take_input{};
    std::optional<std::size_t> give_output{};
    std::optional<std::size_t> take_gradient{};
    std::optional<std::size_t> give_gradient{};
  };

  [[nodiscard]] std::size_t first_layer_of(int stage) const {
    return Network::depth * static_cast<std::size_t>(stage) /
           static_cast<std::size_t>(line_.size());
  }
  [[nodiscard]] Indices examples_of(std::size_t pass) const {
    return train::share(chosen_, pass, passes_);
  }

  // A send and a receive that cross must be one batch, or each would wait for the other.
  [[nodiscard]] tutti::Work trade(const Trade& passes) const {
    const tutti::Batch batch = line_.batch();
    const auto rows = [&](std::size_t pass) { return examples_of(pass).size(); };
    if (const int before = line_.rank() - 1; before >= 0) {
      if (const auto p = passes.take_input) batch.recv(network_.input(*p, rows(*p)), before);
      if (const auto p = passes.give_gradient)
        batch.send(network_.input_gradient(*p, rows(*p)), before);
    }
    if (const int next = line_.rank() + 1; next < line_.size()) {
      if (const auto p = passes.give_output) batch.send(network_.output(*p, rows(*p)), next);
      if (const auto p = passes.take_gradient)
        batch.recv(network_.output_gradient(*p, rows(*p)), next);
    }
    return batch.start({.after = network_.stream(), .label = "pipeline"});
  }

  awaitable<void> forward(const train::Examples& examples, std::size_t pass) {
    co_await compute_([&] {
      const Network::Score score =
          network_.forward(examples, examples_of(pass), course_.batch(), pass);
      total_.loss += score.loss;
      total_.correct += score.correct;
    });
  }

  awaitable<void> backward(std::size_t pass) {
    const Network::Shape& shape = network_.shape();
    co_await compute_([&] {
      for (std::size_t layer = shape.end_layer; layer-- > shape.first_layer;)
        network_.backward(layer, pass);
    });
  }

  awaitable<void> pass_on(const train::Examples& examples, std::size_t pass) {
    co_await trade({.take_input = pass});
    co_await forward(examples, pass);
    co_await trade({.give_output = pass});
  }

  // One forward, one backward: a stage runs ahead by a pass for each stage after it, and from then
  // on finishes a pass for each that it starts. So it holds few passes, however many there are.
  awaitable<void> step(tutti::Group world) {
    chosen_ = train::share(course_.begin_step(), copies_);
    total_ = {};
    for (std::size_t pass = 0; pass < lead_; ++pass) co_await pass_on(data_.training, pass);
    if (lead_ < passes_) co_await trade({.take_input = lead_});
    for (std::size_t back = 0; back < passes_; ++back) {
      Trade ahead{.take_gradient = back};
      Trade behind{.give_gradient = back};
      if (const std::size_t pass = back + lead_; pass < passes_) {
        co_await forward(data_.training, pass);
        ahead.give_output = pass;
        if (pass + 1 < passes_) behind.take_input = pass + 1;
      }
      co_await trade(ahead);
      co_await backward(back);
      co_await trade(behind);
    }
    const tutti::Buffer gradients =
        network_.gradients(network_.shape().first_layer, network_.shape().end_layer);
    co_await copies_.all_reduce(gradients, {.after = network_.stream(), .label = "gradients"});
    co_await compute_([&] { network_.update(course_.rate()); });
    co_await course_.end_step(world, total_.loss);
  }

  /// How many test examples this stage has seen to be right.
  awaitable<std::size_t> test() {
    total_ = {};
    const std::vector<Indices> batches = course_.test_batches(copies_, course_.batch() * passes_);
    for (const Indices batch : batches) {
      chosen_ = batch;
      for (std::size_t pass = 0; pass < passes_; ++pass) co_await pass_on(data_.test, pass);
    }
    co_return total_.correct;
  }

  const train::Dataset& data_;
  tutti::Group line_;
  tutti::Group copies_;
  std::size_t passes_;
  std::size_t lead_;
  train::Course course_;
  Network network_;
  Indices chosen_;  ///< This pipeline's examples, which its passes divide.
  Network::Score total_;
  train::Worker compute_;
};

awaitable<void> body(tutti::Group world, train::Supplies& supplies) {
  const int stages = supplies.arguments.stages;
  if (world.size() % stages != 0) {
    throw std::runtime_error(std::to_string(world.size()) + " ranks do not make pipelines of " +
                             std::to_string(stages) + " stages; start a multiple of --stages");
  }
  const int pipeline = world.rank() / stages;
  const int place = world.rank() % stages;
  const tutti::Group line = co_await world.split(pipeline, place, {.name = "pipeline"});
  const tutti::Group copies = co_await world.split(place, pipeline, {.name = "copies"});
  Stage stage(supplies, line, copies);
  co_await stage.run(world);
}

}  // namespace

int main(int argc, char** argv) {
  return train::run({"Trains a classifier on Fashion-MNIST, in pipelines that work side by side.",
                     train::Program::Kind::pipeline, body},
                    argc, argv);
}
