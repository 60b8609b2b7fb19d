// A tensor-parallel inference server for the model that `train --save` writes. Try:
//   tutti run -n 4 --respawn 3 -- ./service model.bin
//   head -c 784 /dev/urandom | curl --data-binary @- localhost:8080/predict

#include <CLI/CLI.hpp>

#include <csignal>
#include <iostream>
#include <optional>

#include "batcher.hpp"
#include "train/program.hpp"

namespace service {
namespace {

using namespace std::chrono_literals;

/// From a signal, for rank 0 to finish and say so. A rank that has not heard by then leaves alone.
constexpr auto drain_time = 3s;

struct Arguments {
  std::string model;
  std::string address = "127.0.0.1";
  std::uint16_t port = 8080;
  std::string device = "auto";
  std::size_t batch = 64;
  double timeout = 10;
};

bool can_listen(const asio::any_io_executor& executor, const asio::ip::tcp::endpoint& endpoint) {
  try {
    return asio::ip::tcp::acceptor(executor, endpoint).is_open();
  } catch (const std::exception&) {
    return false;
  }
}

/// One rank. It has its own loop, as a service does, and tutti is a guest on that.
class Service {
 public:
  Service(const asio::any_io_executor& executor, const Arguments& arguments)
      : arguments_(arguments),
        patience_(std::chrono::duration<double>(arguments.timeout)),
        engine_(executor, {.liveness_timeout = patience_}),
        signals_(executor, SIGINT, SIGTERM),
        drain_timer_(executor) {}

  asio::awaitable<void> run() {
    signals_.async_wait([this](const auto& error, int /*number*/) {
      if (!error) begin_drain();
    });
    std::exception_ptr failure;
    try {
      co_await serve();
    } catch (const std::exception& error) {
      if (!signalled_) failure = std::current_exception();
      engine_.abort(error.what());
    }
    signals_.cancel();
    drain_timer_.cancel();
    co_await engine_.shutdown(1s);
    asio::steady_timer pause(engine_.get_executor());
    for (int turn = 0; turn < 100 && http_ && !http_->idle(); ++turn) {
      pause.expires_after(10ms);
      co_await pause.async_wait();
    }
    http_.reset();
    if (failure) std::rethrow_exception(failure);
  }

 private:
  asio::awaitable<void> serve() {
    train::Model model = train::load_model(arguments_.model);
    const int device = train::wants_gpu(arguments_.device) ? tutti::local_gpu : tutti::no_gpu;
    tutti::Group world = co_await engine_.join({.device = device, .op_timeout = patience_});
    Batcher& batcher = batcher_.emplace(
        engine_.get_executor(),
        Shard(std::move(model), train::make_kernels(world.device()), arguments_.batch),
        arguments_.batch);
    const bool leads_first = world.rank() == 0;
    for (;;) {
      if (world.rank() == 0 && !leads_first && !http_) co_await await_free_port();
      if (world.rank() == 0) lead(world);
      try {
        const bool regroups = co_await batcher.serve(world);
        if (!regroups) co_return;
      } catch (const tutti::Error& error) {
        if (signalled_ || !error.recoverable()) throw;
        std::cout << error.what() << '\n';
      }
      world = co_await world.recover({.window = patience_});
    }
  }

  [[nodiscard]] asio::ip::tcp::endpoint endpoint() const {
    return {asio::ip::make_address(arguments_.address), arguments_.port};
  }

  /// The others can learn of a rank's death before the kernel has closed all of its sockets.
  asio::awaitable<void> await_free_port() {
    using Clock = asio::steady_timer::clock_type;
    const auto limit = Clock::now() + std::chrono::duration<double>(arguments_.timeout / 2);
    asio::steady_timer pause(engine_.get_executor());
    while (!can_listen(engine_.get_executor(), endpoint()) && !signalled_ && Clock::now() < limit) {
      pause.expires_after(10ms);
      co_await pause.async_wait();
    }
  }

  /// For whichever rank is the first now.
  void lead(const tutti::Group& world) {
    if (!http_) {
      http_.emplace(engine_.get_executor(), endpoint(), [this](Request request, Respond respond) {
        route(std::move(request), std::move(respond));
      });
    }
    std::cout << "serving at http://" << http_->address() << " with " << world.size()
              << (world.size() == 1 ? " rank\n" : " ranks\n");
  }

  void route(Request request, Respond respond) {
    if (!batcher_) return;
    if (request.path == "/metrics" && request.method == "GET") {
      respond(
          {200, engine_.metrics().prometheus() + batcher_->metrics(), "text/plain; version=0.0.4"});
    } else if (request.path != "/predict" || request.method != "POST") {
      respond(error_reply(404, "POST an image to /predict, or GET /metrics"));
    } else if (request.body.size() != train::pixels) {
      respond(error_reply(400, "the body has " + std::to_string(request.body.size()) +
                                   " bytes; send 784, one for each pixel of 28 by 28"));
    } else {
      batcher_->submit(std::move(request.body), std::move(respond));
    }
  }

  void begin_drain() {
    signalled_ = true;
    if (http_) http_->stop_accepting();
    if (batcher_) batcher_->stop();
    drain_timer_.expires_after(batcher_ ? drain_time : 0s);
    drain_timer_.async_wait([this](const auto& error) {
      if (!error) engine_.abort("it was told to stop");
    });
  }

  const Arguments& arguments_;
  tutti::Timeout patience_;
  tutti::Engine engine_;
  asio::signal_set signals_;
  asio::steady_timer drain_timer_;
  bool signalled_ = false;
  std::optional<Batcher> batcher_;
  std::optional<HttpServer> http_;
};

}  // namespace
}  // namespace service

int main(int argc, char** argv) try {
  service::Arguments arguments;
  CLI::App app{"Classifies Fashion-MNIST images over HTTP, with the model cut across the ranks."};
  app.add_option("model", arguments.model, "A file from `train --save`")->required();
  app.option_defaults()->always_capture_default();
  app.add_option("--address", arguments.address, "The IP address that rank 0 serves at")
      ->check([](const std::string& word) {
        try {
          return asio::ip::make_address(word).is_multicast() ? word + " is multicast" : "";
        } catch (const std::exception&) {
          return word + " is not an IP address; give one, as in 127.0.0.1 or ::";
        }
      });
  app.add_option("--port", arguments.port, "Its port; 0 takes a free one");
  app.add_option("--device", arguments.device, "auto takes the GPU if there is one")
      ->transform(CLI::IsMember({"auto", "cpu", "gpu"}, CLI::ignore_case));
  app.add_option("--batch", arguments.batch, "The most images in a batch")
      ->check(CLI::Range(1, 4096));
  app.add_option("--timeout", arguments.timeout, "Seconds after which a silent rank is given up")
      ->check(CLI::Range(0.1, 86400.0));
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }

  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  asio::io_context context;
  service::Service service(context.get_executor(), arguments);
  auto ended = asio::co_spawn(context, service.run(), asio::use_future);
  context.run();
  ended.get();
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "service: %s\n", error.what());
  return 1;
}
