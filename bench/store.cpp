// What a meeting costs the store as the job grows. The store is a process of its own. The clients
// are simulated, all on one thread: each connects, proves the secret, registers, and waits
// to hear that all have come.

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <deque>
#include <future>
#include <stdexcept>

#include "bench_context.hpp"
#include "catalog.hpp"
#include "cli/process.hpp"
#include "cli/store_host.hpp"
#include "control/connection/frame_reader.hpp"
#include "control/rendezvous/store_connector.hpp"
#include "os/machine.hpp"

namespace bench {
namespace {

namespace cli = tutti::cli;
namespace control = tutti::control;
namespace os = tutti::os;
using control::StoreMessage;

class Crowd {
 public:
  Crowd(const std::shared_ptr<tutti::core::Reactor>& reactor, control::LaunchConfig place,
        std::promise<std::string>& outcome)
      : waiting_(place.size), outcome_(outcome) {
    const auto blocking_pool = std::make_shared<os::BlockingPool>();
    for (; place.rank < place.size; ++place.rank) {
      control::TaskRunner& runner = runners_.emplace_back(*reactor);
      runner.start(run_client(runner, reactor, blocking_pool, place));
    }
  }

  std::size_t bytes = 0;

 private:
  tutti::core::Task run_client(control::TaskRunner& runner,
                               std::shared_ptr<tutti::core::Reactor> reactor,
                               std::shared_ptr<os::BlockingPool> blocking_pool,
                               control::LaunchConfig place) {
    control::StoreConnector connector(reactor, blocking_pool, place);
    control::StoreConnector::Result result = co_await connector.connect(runner);
    if (result.fault) co_return end(result.fault->text);
    control::FrameReader link(runner, std::move(result.connection));
    link.connection().send(registration(place));
    for (;;) {
      const std::optional<control::Bytes> frame = co_await link.next();
      if (!frame) co_return end("the store has hung up");
      hear(*frame);
    }
  }

  static control::Bytes registration(const control::LaunchConfig& place) {
    const control::PeerInfo peer_info{.rank = place.rank,
                                      .launch_rank = place.rank,
                                      .size = place.size,
                                      .endpoint = os::loopback,
                                      .host = tutti::core::format("node-{}", place.rank / 8)};
    return encode(StoreMessage{.type = StoreMessage::Type::register_rank,
                               .peer_table = {.peers = {peer_info}}});
  }

  void hear(control::Frame frame) {
    using enum StoreMessage::Type;
    bytes += frame.size();
    const StoreMessage message = control::decode<StoreMessage>(frame).value_or(StoreMessage{});
    if (message.type == waiting) return;
    if (message.type != complete && message.type != redirect) return end(message.cause.text);
    if (--waiting_ == 0) end({});
  }

  void end(const std::string& problem) {
    if (!std::exchange(ended_, true)) outcome_.set_value(problem);
  }

  int waiting_;
  bool ended_ = false;
  std::promise<std::string>& outcome_;
  std::deque<control::TaskRunner> runners_;
};

/// Returns once `lifeline` closes.
void serve(const control::Secret& secret, const cli::File& lifeline, const cli::File& port) {
  control::StoreSocket socket{os::listen_on(os::loopback)};
  const std::uint16_t number = os::local_endpoint(socket.listener).port;
  const cli::StoreHost host(std::move(socket), secret);
  char nothing = 0;
  if (::write(port.get(), &number, sizeof number) > 0)
    std::ignore = ::read(lifeline.get(), &nothing, 1);
}

void measure(Report& report, int clients) {
  const control::Secret secret(control::make_nonce());
  cli::Pipe lifeline = cli::make_pipe();
  cli::Pipe port = cli::make_pipe();
  const pid_t store = cli::checked(::fork(), "fork");
  if (store == 0) {
    lifeline.write.reset();
    serve(secret, lifeline.read, port.write);
    std::_Exit(0);
  }
  port.write.reset();
  control::LaunchConfig place;
  place.size = clients;
  place.secret = secret;
  place.locator.host = os::loopback.host();
  std::ignore = ::read(port.read.get(), &place.locator.port, sizeof place.locator.port);

  std::promise<std::string> outcome;
  std::optional<Crowd> crowd;
  std::promise<std::size_t> bytes;
  const tutti::executor::LoopThread thread("clients");
  const auto began = Clock::now();
  thread.reactor()->post([&] { crowd.emplace(thread.reactor(), place, outcome); });
  auto ended = outcome.get_future();
  const bool in_time = ended.wait_for(std::chrono::minutes(10)) == std::future_status::ready;
  const std::string problem = in_time ? ended.get() : "the clients have not met in ten minutes";
  const std::chrono::duration<double, std::milli> took = Clock::now() - began;
  thread.reactor()->post([&] {
    const std::size_t received = crowd ? crowd->bytes : 0;
    crowd.reset();
    bytes.set_value(received);
  });
  const auto received = static_cast<double>(bytes.get_future().get());
  lifeline.write.reset();
  rusage usage{};
  ::wait4(store, nullptr, 0, &usage);
  if (!problem.empty()) report.conclude(problem);

  const auto microseconds = [](timeval time) {
    return static_cast<double>((time.tv_sec * 1000000) + time.tv_usec);
  };
  const std::string with = tutti::core::format("{} clients: ", clients);
  report.add({with + "until all have met", took.count(), "ms"});
  report.add({with + "the store's processor time for each",
              (microseconds(usage.ru_utime) + microseconds(usage.ru_stime)) / clients, "us"});
  report.add({with + "bytes sent to each", received / clients, "B"});
}

}  // namespace

int run_store(const Settings& settings) {
  cli::raise_descriptor_limit();
  const int most = settings.ranks;
  if (const std::size_t limit = os::descriptor_limit(); std::cmp_less(limit, most + 64)) {
    throw std::runtime_error(tutti::core::format(
        "{} clients need more than {} descriptors; raise `ulimit -Hn`, or give fewer --ranks", most,
        limit));
  }
  Report report(settings, 0, most, describe_machine(settings));
  for (const int part : {8, 4, 2, 1}) measure(report, std::max(most / part, 1));
  report.conclude();
  return 0;
}

}  // namespace bench
