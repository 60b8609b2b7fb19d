// How a node gets into its job, and lets others in.

#include <algorithm>
#include <utility>

#include "control/node.hpp"

namespace tutti::control {
namespace {

using namespace std::chrono_literals;

/// So many survivors tell the store whom they admit, in case one of them dies.
constexpr int messengers = 3;

}  // namespace

void Node::meet(std::shared_ptr<os::Helpers> helpers, const Placement& place, const Card& card) {
  post([this, helpers = std::move(helpers), place, card] {
    self_ = shared_from_this();
    card_ = card;
    local_socket_ = os::listen_on(os::Endpoint::local(0));
    if (local_socket_) card_.local_name = os::local_endpoint(local_socket_).name();
    alarm_ = reactor_->make_alarm([this] { tick(); });
    Meeting::Handlers handlers{
        [this](const core::Cause& cause) { tell(&Events::on_waiting, cause); },
        [this](const core::Cause& cause) { tell(&Events::on_meeting_failed, cause); },
        [this](const Roster& roster, int rank, const std::vector<Notice>& history,
               os::Descriptor socket) {
          card_.rank = rank;
          if (meeting_) secret_ = meeting_->secret();
          if (card_.has_device) tell(&Events::on_nccl_key, secret_.derive_text("NCCL"));
          enter(roster, history, std::move(socket));
        },
        [this](const std::vector<Card>& cards) { tell(&Events::on_offer, cards); }};
    meeting_.emplace(reactor_, helpers, place, card_, std::move(handlers)).start();
  });
}

// Frequent enough for the least patient rank.
core::Duration Node::heartbeat() const {
  const core::Duration strictest(
      std::ranges::min(roster_.cards, {}, &Card::liveness_ns).liveness_ns);
  return std::clamp<core::Duration>(strictest / 5, 1ms, 1s);
}

void Node::enter(const Roster& roster, const std::vector<Notice>& history,
                 os::Descriptor listener) {
  roster_ = roster;
  const std::uint64_t admitted_by = history.empty() ? 0 : history.back().group;
  tell(&Events::on_roster, roster_, card_.rank, admitted_by);
  const core::TimePoint now = core::Clock::now();
  overlay_.emplace(static_cast<Host&>(*this),
                   Membership::Settings{card_.rank, static_cast<int>(roster_.cards.size()),
                                        core::Duration(card_.liveness_ns), heartbeat()},
                   now);
  for (const Notice& notice : history) overlay_->learn(notice, now);
  if (card_.has_device) overlay_->leases.start(now);
  open_for_links(std::move(listener));
  tick();
}

void Node::open_for_links(os::Descriptor listener) {
  const auto on_data_link = [this](int rank, DataLink link) {
    tell([rank](Events& to, const auto& held) { to.on_data_link(rank, std::move(*held)); },
         std::make_shared<DataLink>(std::move(link)));
  };
  data_links_.emplace(
      *reactor_, roster_, card_.rank, secret_, std::move(local_socket_),
      DataLinks::Handlers{on_data_link, [this](int rank, const LinkProblem& problem) {
                            tell(&Events::on_data_link_failed, rank, problem);
                          }});
  const auto on_letter = [this](int rank, Frame letter) {
    tell(&Events::on_letter, rank, Bytes(letter.begin(), letter.end()));
  };
  courier_.emplace(*reactor_, roster_, card_.rank, secret_,
                   Courier::Handlers{on_letter, [this](int rank, bool) {
                                       tell(&Events::on_letters_lost, rank);
                                     }});
  const auto on_exit = [this](int rank) {
    if (overlay_) overlay_->membership.note_exit(rank, core::Clock::now());
    tick();
  };
  exit_watcher_.emplace(*reactor_, roster_, card_.rank, secret_, card_.liveness(),
                        ExitWatcher::Handlers{on_exit, [this] { tick(); }});
  const auto on_link = [this](const Hello& hello, ConnectionPtr link) {
    if (hello.purpose == Purpose::control) return add_link(hello.from, std::move(link), false);
    if (hello.purpose == Purpose::roster) return pass_roster_on(hello.from, std::move(link));
    if (hello.purpose == Purpose::letters && courier_)
      return courier_->add(hello.from, std::move(link));
    if (hello.purpose == Purpose::exit_watch && exit_watcher_)
      return exit_watcher_->add(hello.from, std::move(link));
    if (data_links_) data_links_->add(hello.from, DataLink::by_tcp(*link));
  };
  listener_.emplace(*reactor_, std::move(listener), roster_.job, secret_,
                    Listener::Handlers{
                        [this](const Hello& hello, Connection&) { return check(hello); }, on_link});
}

void Node::pass_roster_on(int rank, ConnectionPtr link) {
  const auto drop = [this, rank](auto) { roster_links_.erase(rank); };
  link->listen({drop, drop, 0});
  link->send(encode(StoreMessage{.type = StoreMessage::Type::complete, .roster = roster_}));
  roster_links_[rank] = std::move(link);
}

std::string Node::check(const Hello& hello) const {
  if (hello.purpose == Purpose::data && data_links_) return data_links_->check(hello);
  if (hello.purpose == Purpose::store || hello.purpose > Purpose::exit_watch) return wrong_address;
  std::string refusal = check_address(roster_, hello, card_.rank);
  const bool between_members =
      hello.purpose == Purpose::control || hello.purpose == Purpose::exit_watch;
  if (!refusal.empty() || !between_members || !overlay_) return refusal;
  const Membership& membership = overlay_->membership;
  if (membership.has_evicted(hello.from)) return evicted_refusal;
  return membership.has_lost(hello.from) || membership.evicted() ? cut_off_refusal : "";
}

void Node::take_in_newcomers(const Notice& notice) {
  const auto decision = decision_in(notice);
  if (!decision || decision->newcomers.empty() ||
      decision->newcomers.front().rank != std::ssize(roster_.cards)) {
    return;
  }
  roster_.cards.insert(roster_.cards.end(), decision->newcomers.begin(), decision->newcomers.end());
  tell(&Events::on_roster, roster_, card_.rank, std::uint64_t{0});
  const std::vector<int> survivors = decision->survivors.ranks();
  const auto place = std::ranges::find(survivors, card_.rank);
  const bool tells_the_store = place != survivors.end() && place - survivors.begin() < messengers;

  // Later, since the overlay is calling.
  use_overlay([this, notice, tells_the_store](Overlay& overlay, core::TimePoint) {
    overlay.membership.set_heartbeat(heartbeat());
    reconsider_links();
    if (!tells_the_store || !meeting_) return;
    std::vector<Notice> history;
    for (const auto& [rank, going] : overlay.membership.gone()) history.push_back(going);
    history.push_back(notice);
    meeting_->admit(roster_, history);
  });
}

}  // namespace tutti::control
