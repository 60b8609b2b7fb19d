#include "control/rendezvous/store_connector.hpp"

#include <algorithm>
#include <utility>

#include "os/net/interfaces.hpp"

namespace tutti::control {
namespace {

using namespace std::chrono_literals;
using core::Clock;

/// How long to wait for an address that does not answer. It grows with each round, since the store
/// may only be busy.
constexpr core::Duration dial_timeout = 1s;
constexpr std::size_t max_problems = 300;

}  // namespace

StoreConnector::StoreConnector(std::shared_ptr<core::Reactor> reactor,
                               std::shared_ptr<os::BlockingPool> blocking_pool,
                               const LaunchConfig& config, Handlers handlers)
    : reactor_(std::move(reactor)),
      blocking_pool_(std::move(blocking_pool)),
      config_(config),
      handlers_(std::move(handlers)),
      resolver_(std::make_shared<StoreResolver>(config)),
      jitter_(static_cast<unsigned>(config.rank) + 1),
      timer_(reactor_->make_timer([this] { on_timer(); })) {}

void StoreConnector::on_timer() {
  if (Clock::now() < due_) return;
  due_ = core::never;
  if (phase_ != Phase::dialing) return search();
  ++timeouts_;
  note_problem("no answer " + os::describe_route(found_.endpoints[dialed_ - 1]));
  dial_next();
}

void StoreConnector::search() {
  if (std::exchange(searching_, true)) return;
  if (!resolver_->may_block()) return on_found(resolver_->look());
  const core::MaybeError fault =
      blocking_pool_->try_run("the search for the store",
                              [weak = weak_from_this(), reactor = reactor_, resolver = resolver_] {
                                reactor->post([weak, found = resolver->look()] {
                                  if (const auto self = weak.lock()) self->on_found(found);
                                });
                              });
  if (fault) handlers_.on_failure(*fault);
}

void StoreConnector::on_found(StoreResolver::Result result) {
  searching_ = false;
  if (StoreSocket socket = resolver_->take_socket(); socket.listener && !result.fault) {
    const Secret secret = config_.secret ? config_.secret : socket.secret;
    store_.emplace(*reactor_, std::move(socket), secret);
  }
  if (phase_ == Phase::stopped || phase_ == Phase::dialing) return;
  if (phase_ == Phase::linked) {
    if (result.endpoints.empty() || result.token == found_.token) return look_again_later();
    handlers_.on_stale();
  }
  if (result.fault && result.endpoints.empty()) return handlers_.on_failure(*result.fault);
  found_ = std::move(result);
  dialed_ = 0;
  problems_ = found_.endpoints.empty() ? found_.problem : "";
  dial_next();
}

void StoreConnector::dial_next() {
  dial_.reset();
  if (dialed_ == found_.endpoints.size()) {
    if (found_.fault) return handlers_.on_failure(*found_.fault);
    retry();
    return handlers_.on_problem(problems_);
  }
  phase_ = Phase::dialing;
  dial_.emplace(*reactor_, found_.endpoints[dialed_++], Hello{.job = found_.token}, secret(),
                [this](const DialResult& result) { on_dialed(result); });
  wake_in(dial_timeout * static_cast<int>(1 + (timeouts_ / found_.endpoints.size())));
}

void StoreConnector::note_problem(const std::string& problem) {
  if (problems_.size() > max_problems || problems_.ends_with(problem)) return;
  const os::Endpoint& endpoint = found_.endpoints[dialed_ - 1];
  const bool is_named = config_.locator.describe().ends_with(endpoint.to_string());
  problems_ += core::format("{}{}{}", problems_.empty() ? "" : "; ",
                            is_named ? "" : endpoint.to_string() + ": ", problem);
}

void StoreConnector::on_dialed(const DialResult& result) {
  if (result.outcome == DialResult::Outcome::connected && dial_) {
    ConnectionPtr link = dial_->take();
    dial_.reset();
    phase_ = Phase::linked;
    look_again_later();
    return handlers_.on_link(std::move(link));
  }
  if (found_.fault) return dial_next();
  // Whatever accepts the token is this job's store, so retrying would not help.
  if (result.outcome == DialResult::Outcome::refused && result.problem != wrong_address) {
    return handlers_.on_failure(
        {Errc::mismatch,
         core::format("{} refuses: {}", config_.locator.describe(), result.problem)});
  }
  if (result.outcome == DialResult::Outcome::shortage) {
    return handlers_.on_failure(
        {Errc::resource_exhausted,
         core::format("cannot open a link to {}: {}", config_.locator.describe(), result.problem)});
  }
  note_problem(result.problem);
  dial_next();
}

// The more ranks there are, the further they spread their retries.
void StoreConnector::retry() {
  phase_ = Phase::pausing;
  const unsigned max_pause_ms = std::max(250U, static_cast<unsigned>(config_.size) / 4);
  wake_in(1ms * (1 + (jitter_() % std::min(++rounds_ * (max_pause_ms / 60), max_pause_ms))));
}

void StoreConnector::go_to(const os::Endpoint& endpoint) {
  found_.endpoints = {endpoint};
  dialed_ = 0;
  problems_.clear();
  dial_next();
}

void StoreConnector::look_again_later() {
  due_ = core::never;
  if (config_.locator.may_be_stale() && !store_) wake_in(1s + (1ms * config_.size));
}

void StoreConnector::wake_in(core::Duration length) { timer_->set(due_ = Clock::now() + length); }

void StoreConnector::stop() {
  phase_ = Phase::stopped;
  due_ = core::never;
  timer_->cancel();
  dial_.reset();
}

void StoreConnector::close_store(const core::ErrorInfo& cause) {
  if (store_) store_->close_with(cause);
}

}  // namespace tutti::control
