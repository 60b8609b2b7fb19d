#include "cli/status_client.hpp"

#include <utility>

#include "job/peer_message.hpp"

namespace tutti::cli {
namespace {

using namespace std::chrono_literals;
using control::Frame;
using control::StoreMessage;
using job::PeerMessage;

constexpr core::Duration store_timeout = 3s;
constexpr core::Duration rank_timeout = 500ms;

}  // namespace

StatusClient::StatusClient(const std::shared_ptr<core::Reactor>& reactor, const StoreAccess& store)
    : store_name_(store.locator.describe()),
      connector_(reactor, std::make_shared<os::BlockingPool>(),
                 {.locator = store.locator, .secret = store.secret},
                 [this](const std::string& problem) { store_problem_ = problem; }),
      runner_(*reactor),
      messenger_(*reactor, peer_table_, control::PeerMessenger::outsider, store.secret,
                 {[this](int rank, Frame frame) { on_peer_message(rank, frame); },
                  [this](int rank, bool no_listener) {
                    reply_.job_snapshot.absent.emplace(rank, no_listener ? "gone" : "silent");
                    on_reply(rank);
                  }}),
      timer_(reactor->make_timer([this] {
        if (then_) unanswered_.empty() ? without_store(store_problem_) : finish();
      })) {}

void StatusClient::query(bool dump, std::function<void(StatusReply)> then) {
  then_ = std::move(then);
  dump_ = dump;
  reply_ = {};
  timer_->set(core::Clock::now() + store_timeout);
  if (connection_) return connection_->send(encode(StoreMessage{StoreMessage::Type::look_up}));
  peer_table_.peers.empty() ? runner_.start(connect()) : ask_ranks();
}

void StatusClient::give_up(const std::string& problem) {
  runner_.cancel();
  reply_.problem = problem;
  finish();
}

core::Task StatusClient::connect() {
  control::StoreConnector::Result result = co_await connector_.connect(runner_);
  if (result.fault) co_return give_up(result.fault->text);
  connection_ = std::move(result.connection);
  connection_->listen({[this](Frame frame) { on_peer_table(frame); },
                       [this](int) { without_store("it has closed"); }});
  connection_->send(encode(StoreMessage{StoreMessage::Type::look_up}));
}

void StatusClient::on_peer_table(Frame frame) {
  const auto message = control::decode<StoreMessage>(frame);
  if (!message || message->type != StoreMessage::Type::complete)
    return without_store("it has closed");
  if (peer_table_.peers.empty() || peer_table_.job == message->peer_table.job)
    peer_table_ = message->peer_table;
  if (!peer_table_.peers.empty()) return ask_ranks();
  give_up("no job runs at that store; its ranks may still be meeting, so try again");
}

void StatusClient::without_store(const std::string& problem) {
  connection_.reset();
  runner_.cancel();
  if (!then_ || !unanswered_.empty()) return;
  if (!peer_table_.peers.empty()) return ask_ranks();
  give_up(core::format("cannot reach {}: {}; give the address that the job's ranks met at",
                       store_name_, problem));
}

void StatusClient::ask_ranks() {
  const PeerMessage question{dump_ ? PeerMessage::Type::dump : PeerMessage::Type::question,
                             ++number_};
  for (int rank = 0; const control::PeerInfo& peer_info : peer_table_.peers) {
    reply_.job_snapshot.names.push_back(peer_info.describe());
    unanswered_.insert(rank);
    messenger_.send(rank++, control::encode(question));
  }
  timer_->set(core::Clock::now() + rank_timeout + (100us * peer_table_.peers.size()));
}

void StatusClient::on_peer_message(int rank, Frame frame) {
  const auto message = control::decode<PeerMessage>(frame);
  if (!message || message->number != number_ || !unanswered_.contains(rank)) return;
  auto snapshot = control::decode<trace::Snapshot>(message->body);
  if (!snapshot) return;
  reply_.job_snapshot.add(std::move(*snapshot));
  on_reply(rank);
}

void StatusClient::on_reply(int rank) {
  if (unanswered_.erase(rank) != 0 && unanswered_.empty()) finish();
}

void StatusClient::finish() {
  timer_->cancel();
  for (const int rank : std::exchange(unanswered_, {}))
    reply_.job_snapshot.absent.emplace(rank, "silent");
  std::exchange(then_, {})(std::move(reply_));
}

}  // namespace tutti::cli
