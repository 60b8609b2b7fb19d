#include "control/rendezvous/store_connector.hpp"

#include <algorithm>
#include <utility>

namespace tutti::control {
namespace {

using namespace std::chrono_literals;

/// How long to wait for an address that does not answer. It grows with each round, since the store
/// may only be busy.
constexpr core::Duration dial_timeout = 1s;
constexpr std::size_t max_problems = 300;

}  // namespace

StoreConnector::StoreConnector(std::shared_ptr<core::Reactor> reactor,
                               std::shared_ptr<os::BlockingPool> blocking_pool,
                               const LaunchConfig& config,
                               std::function<void(const std::string&)> on_problem)
    : reactor_(std::move(reactor)),
      blocking_pool_(std::move(blocking_pool)),
      config_(config),
      on_problem_(std::move(on_problem)),
      resolver_(std::make_shared<StoreResolver>(config)),
      jitter_(static_cast<unsigned>(config.rank) + 1) {}

core::TaskOf<StoreConnector::Result> StoreConnector::connect(TaskRunner& runner) {
  for (;;) {
    if (!std::exchange(is_resolved_, false)) {
      if (rounds_++ != 0) co_await runner.sleep(next_pause());
      found_ = co_await resolve(runner);
    }
    Result result = co_await dial_endpoints(runner);
    if (result.connection || result.fault) co_return result;
  }
}

// The more ranks there are, the further they spread their retries.
core::Duration StoreConnector::next_pause() {
  const unsigned max_pause_ms = std::max(250U, static_cast<unsigned>(config_.size) / 4);
  return 1ms * (1 + (jitter_() % std::min((rounds_ - 1) * (max_pause_ms / 60), max_pause_ms)));
}

core::TaskOf<StoreResolver::Result> StoreConnector::resolve(TaskRunner& runner) {
  StoreResolver::Result result;
  if (resolver_->may_block()) {
    if (!lookup_) result.fault = start_lookup();
    if (result.fault) co_return result;
    lookup_->wake = runner.waker();
    co_await runner.wait([this] { return lookup_->result.has_value(); });
    result = std::exchange(lookup_, nullptr)->result.value_or(result);
  } else {
    result = resolver_->look();
  }
  if (StoreSocket socket = resolver_->take_socket(); socket.listener && !result.fault) {
    const Secret secret = config_.secret ? config_.secret : socket.secret;
    store_.emplace(*reactor_, std::move(socket), secret);
  }
  co_return result;
}

core::MaybeError StoreConnector::start_lookup() {
  const auto lookup = std::make_shared<Lookup>();
  core::MaybeError fault = blocking_pool_->try_run(
      "the search for the store", [lookup, reactor = reactor_, resolver = resolver_] {
        reactor->post([lookup, found = resolver->look()] {
          lookup->result = found;
          lookup->wake();
        });
      });
  if (!fault) lookup_ = lookup;
  return fault;
}

core::TaskOf<StoreConnector::Result> StoreConnector::dial_endpoints(TaskRunner& runner) {
  std::string problems = found_.endpoints.empty() ? found_.problem : "";
  for (const os::Endpoint& endpoint : found_.endpoints) {
    const auto timeout = dial_timeout * static_cast<int>(1 + (timeouts_ / found_.endpoints.size()));
    DialResult result = co_await dial(runner, endpoint, {.job = found_.token}, secret(),
                                      {.deadline = core::Clock::now() + timeout});
    if (result.connection) co_return Result{.connection = std::move(result.connection)};
    if (const core::MaybeError fault = fault_in(result); fault && !found_.fault)
      co_return Result{.fault = fault};
    if (result.outcome == DialResult::Outcome::timed_out) ++timeouts_;
    if (problems.size() > max_problems || problems.ends_with(result.problem)) continue;
    const bool is_named = config_.locator.describe().ends_with(endpoint.to_string());
    problems += core::format("{}{}{}", problems.empty() ? "" : "; ",
                             is_named ? "" : endpoint.to_string() + ": ", result.problem);
  }
  if (!found_.fault) on_problem_(problems);
  co_return Result{.fault = found_.fault};
}

core::MaybeError StoreConnector::fault_in(const DialResult& result) const {
  // Whatever accepts the token is this job's store, so retrying would not help.
  if (result.outcome == DialResult::Outcome::refused && result.problem != wrong_address) {
    return core::ErrorInfo{
        Errc::mismatch, core::format("{} refuses: {}", config_.locator.describe(), result.problem)};
  }
  if (result.outcome != DialResult::Outcome::shortage) return {};
  return core::ErrorInfo{
      Errc::resource_exhausted,
      core::format("cannot open a link to {}: {}", config_.locator.describe(), result.problem)};
}

void StoreConnector::go_to(const os::Endpoint& endpoint) {
  found_.endpoints = {endpoint};
  is_resolved_ = true;
}

core::Task StoreConnector::wait_for_newer_store(TaskRunner& runner) {
  while (!is_resolved_) {
    co_await runner.sleep(1s + (1ms * config_.size));
    StoreResolver::Result result = co_await resolve(runner);
    is_resolved_ = !result.endpoints.empty() && result.token != found_.token;
    if (is_resolved_) found_ = std::move(result);
  }
}

void StoreConnector::close_store(const core::ErrorInfo& cause) {
  if (store_) store_->close_with(cause);
}

}  // namespace tutti::control
