#include "cli/observer.hpp"

#include <utility>

#include "loop/letter.hpp"

namespace tutti::cli {
namespace {

using namespace std::chrono_literals;
using control::Frame;
using control::StoreMessage;
using loop::Letter;

constexpr core::Duration store_patience = 3s;
constexpr core::Duration rank_patience = 500ms;

}  // namespace

Observer::Observer(core::Reactor& reactor, StoreAccess store)
    : reactor_(reactor),
      store_(std::move(store.endpoints)),
      secret_(std::move(store.secret)),
      courier_(reactor, roster_, control::Courier::outsider, secret_,
               {[this](int rank, Frame frame) { on_letter(rank, frame); },
                [this](int rank, bool vacant) {
                  look_.evidence.absent.emplace(rank, vacant ? "gone" : "silent");
                  on_reply(rank);
                }}),
      alarm_(reactor.make_alarm([this] {
        if (then_) unanswered_.empty() ? without_store("it does not answer") : finish();
      })) {}

void Observer::look(bool dump, std::function<void(Look)> then) {
  then_ = std::move(then);
  dump_ = dump;
  look_ = {};
  alarm_->set(core::Clock::now() + store_patience);
  if (connection_) return connection_->send(encode(StoreMessage{StoreMessage::Type::look_up}));
  roster_.cards.empty() ? dial_store() : ask_ranks();
}

void Observer::dial_store() {
  dial_.emplace(reactor_, store_[store_tried_++], control::Hello{}, secret_,
                [this](const control::DialResult& result) { on_dialed(result); });
}

void Observer::on_dialed(const control::DialResult& result) {
  connection_ = dial_ ? dial_->take() : nullptr;
  if (result.outcome != control::DialResult::Outcome::connected) {
    connection_.reset();
    if (result.outcome == control::DialResult::Outcome::refused && then_) {
      look_.problem = core::text("the store at ", store_[store_tried_ - 1].to_string(),
                                 " refuses: ", result.problem);
      return finish();
    }
    return store_tried_ < store_.size() ? dial_store() : without_store(result.problem);
  }
  connection_->listen(
      {[this](Frame frame) { on_roster(frame); }, [this](int) { without_store("it has closed"); }});
  connection_->send(encode(StoreMessage{StoreMessage::Type::look_up}));
}

void Observer::on_roster(Frame frame) {
  const auto message = control::decode<StoreMessage>(frame);
  if (!message || message->type != StoreMessage::Type::complete)
    return without_store("it has closed");
  if (roster_.cards.empty() || roster_.job == message->roster.job) roster_ = message->roster;
  if (!roster_.cards.empty()) return ask_ranks();
  look_.problem = "no job runs at that store; its ranks may still be meeting, so try again";
  finish();
}

void Observer::without_store(const std::string& problem) {
  connection_.reset();
  dial_.reset();
  if (!then_ || !unanswered_.empty()) return;
  if (!roster_.cards.empty()) return ask_ranks();
  look_.problem = core::text("cannot reach a store at ", store_.front().to_string(), ": ", problem,
                             "; give the address that the job's ranks met at");
  finish();
}

void Observer::ask_ranks() {
  const Letter question{dump_ ? Letter::Type::dump : Letter::Type::question, ++number_};
  for (int rank = 0; const control::Card& card : roster_.cards) {
    look_.evidence.names.push_back(card.describe());
    unanswered_.insert(rank);
    courier_.send(rank++, control::encode(question));
  }
  alarm_->set(core::Clock::now() + rank_patience + (100us * roster_.cards.size()));
}

void Observer::on_letter(int rank, Frame frame) {
  const auto letter = control::decode<Letter>(frame);
  if (!letter || letter->number != number_ || !unanswered_.contains(rank)) return;
  auto snapshot = control::decode<trace::Snapshot>(letter->body);
  if (!snapshot) return;
  look_.evidence.add(std::move(*snapshot));
  on_reply(rank);
}

void Observer::on_reply(int rank) {
  if (unanswered_.erase(rank) != 0 && unanswered_.empty()) finish();
}

void Observer::finish() {
  alarm_->cancel();
  for (const int rank : std::exchange(unanswered_, {}))
    look_.evidence.absent.emplace(rank, "silent");
  std::exchange(then_, {})(std::move(look_));
}

}  // namespace tutti::cli
