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

Observer::Observer(const std::shared_ptr<core::Reactor>& reactor, const StoreAccess& store)
    : store_name_(store.venue.describe()),
      approach_(std::make_shared<control::Approach>(
          reactor, std::make_shared<os::Helpers>(),
          control::Placement{.venue = store.venue, .secret = store.secret},
          control::Approach::Handlers{
              [this](const std::string& problem) { store_problem_ = problem; },
              [this](const core::Cause& cause) { give_up(cause.text); },
              [this](control::ConnectionPtr link) { on_link(std::move(link)); },
              {}})),
      courier_(*reactor, roster_, control::Courier::outsider, store.secret,
               {[this](int rank, Frame frame) { on_letter(rank, frame); },
                [this](int rank, bool vacant) {
                  look_.evidence.absent.emplace(rank, vacant ? "gone" : "silent");
                  on_reply(rank);
                }}),
      alarm_(reactor->make_alarm([this] {
        if (then_) unanswered_.empty() ? without_store(store_problem_) : finish();
      })) {}

void Observer::look(bool dump, std::function<void(Look)> then) {
  then_ = std::move(then);
  dump_ = dump;
  look_ = {};
  alarm_->set(core::Clock::now() + store_patience);
  if (connection_) return connection_->send(encode(StoreMessage{StoreMessage::Type::look_up}));
  roster_.cards.empty() ? approach_->start() : ask_ranks();
}

void Observer::give_up(const std::string& problem) {
  approach_->stop();
  look_.problem = problem;
  finish();
}

void Observer::on_link(control::ConnectionPtr link) {
  connection_ = std::move(link);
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
  give_up("no job runs at that store; its ranks may still be meeting, so try again");
}

void Observer::without_store(const std::string& problem) {
  connection_.reset();
  approach_->stop();
  if (!then_ || !unanswered_.empty()) return;
  if (!roster_.cards.empty()) return ask_ranks();
  give_up(core::text("cannot reach ", store_name_, ": ", problem,
                     "; give the address that the job's ranks met at"));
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
