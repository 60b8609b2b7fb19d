#include "control/connection/handshake.hpp"
#include "control/consensus/control_protocol.hpp"
#include "control/rendezvous/store_advertisement.hpp"
#include "core/group_state.hpp"
#include "core/signature_checker.hpp"
#include "fuzz/targets.hpp"
#include "support/tls_pair.hpp"

namespace fuzz {
namespace {

using namespace std::chrono_literals;
using namespace tutti::control;
namespace core = tutti::core;

/// What is accepted must be written and read again as the same.
template <class Message>
std::optional<Message> reread(std::string_view input) {
  auto message = decode<Message>(frame_of(input));
  if (!message) return {};
  const std::string again = wire(*message);
  const auto second = decode<Message>(frame_of(again));
  require(again.size() <= input.size() && second && wire(*second) == again,
          "a message survives the wire");
  return message;
}

bool read_greeting(std::string_view input) {
  const auto advertisement = read_advertisement(input);
  if (advertisement) std::ignore = advertisement->from_inside.to_string();
  const std::array accepted{reread<Greeting>(input).has_value(), reread<Answer>(input).has_value(),
                            reread<Hello>(input).has_value(), reread<Welcome>(input).has_value()};
  return std::ranges::count(accepted, true) != 0 || advertisement;
}

Bytes client_hello(tutti::os::Tls& client) {
  Frame nothing;
  Bytes records;
  client.handshake(nothing, records);
  return records;
}

/// As the first flight of either end. No recorded one can finish a new handshake.
bool read_handshake(std::string_view input) {
  using tutti::os::Tls;
  const auto client = make_tls(Tls::Role::client, Secret("a secret"));
  const auto server = make_tls(Tls::Role::server, Secret("a secret"));
  client_hello(*client);
  Bytes answer;
  for (Tls* end : {client.get(), server.get()}) {
    Frame records = frame_of(input);
    answer.clear();
    const Tls::Progress progress = end->handshake(records, answer);
    require(progress != Tls::Progress::done, "a handshake ends only between its two ends");
    if (progress == Tls::Progress::failed) answer.clear();
  }
  return !answer.empty();
}

/// The input is laid over a sealed frame, by exclusive or, and cuts it to its own length.
bool read_sealed_frame(std::string_view input) {
  const test::TlsPair pair;
  const Bytes frame = encode(Hello{.job = 5});
  Bytes records;
  seal(*pair.client, frame, records);
  records.resize(std::min(records.size(), input.size()));
  std::ranges::transform(records, frame_of(input), records.begin(), std::bit_xor());
  const auto opened = unseal(*pair.server, records);
  require(!opened || opened == frame, "a frame that opens is unchanged");
  return opened.has_value();
}

bool read_store_message(std::string_view input) {
  const auto message = reread<StoreMessage>(input);
  if (!message) return false;
  std::ignore = core::name_ranks(message->absent.ranks());
  const std::vector<PeerInfo>& peer_infos = message->peer_table.peers;
  for (const PeerInfo& peer_info : peer_infos)
    std::ignore = peer_info.describe() + peer_info.endpoint.to_string();
  if (message->type != StoreMessage::Type::complete && message->type != StoreMessage::Type::admit)
    return true;
  for (const PeerInfo& peer_info : peer_infos) {
    require(peer_info.rank < std::ssize(peer_infos) &&
                peer_infos.front().size <= std::ssize(peer_infos),
            "a peer table holds all that it names");
  }
  return true;
}

ViewChange change_of_four() {
  return {.group = 1,
          .kind = ViewChangeKind::propose,
          .members = core::RankSet(std::array{0, 1, 2, 3}),
          .whole_job = true,
          .window_ns = 20000000};
}

/// One of four ranks, with a link to two others, in the middle of a recovery.
class Member final : public ControlProtocol::Host {
 public:
  explicit Member(int rank) : protocol_(*this, {rank, 4, 1s, 200ms}, now_) {
    protocol_.membership.link_up(0, (rank + 1) % 4, true, 0, now_);
    protocol_.membership.link_up(1, (rank + 2) % 4, true, 0, now_);
    protocol_.propose(change_of_four(), now_);
    protocol_.vote(change_of_four().instance(), {.needs_majority = true});
    protocol_.tick(now_);
  }

  void hear(const Inputs& frames) {
    for (LinkId link = 0; const std::string& frame : frames) {
      protocol_.receive(link++ % 2, frame_of(frame), now_);
      protocol_.tick(now_ += 5ms);
    }
    protocol_.tick(now_ += 100ms);
  }

  void lose_a_neighbour() {
    protocol_.membership.link_down(1, false, now_);
    protocol_.membership.note_exit((protocol_.membership.rank() + 2) % 4, now_);
    protocol_.tick(now_ += 300ms);
  }

  void want_leases() { protocol_.leases.start(now_); }

  void dial(int rank) override { require(rank >= 0 && rank < core::max_ranks, "it dials a rank"); }
  void cancel_dial(int /*rank*/) override {}
  void send(LinkId link, Frame frame) override {
    if (link == 0) sent.push_back(text_of(frame));
  }
  void close(LinkId /*link*/) override {}
  void deliver(const GossipMessage& notice) override {
    require(notice.rank >= 0 && notice.rank < protocol_.membership.size(), "a notice is of a rank");
    if (notice.type != GossipMessage::Type::decided) return;
    const auto decision = decode<Decision>(notice.body);
    require(decision && decision->next_members().is_valid(), "a decision names ranks");
  }
  void half_window_elapsed(const ViewChange& /*view change*/) override {}

  Inputs sent;

 private:
  core::TimePoint now_ = core::TimePoint() + 1h;
  ControlProtocol protocol_;
};

bool read_control_frames(std::string_view input) {
  const auto frames = decode<Inputs>(frame_of(input));
  if (!frames) return false;
  for (const int rank : {0, 1}) {
    Member member(rank);
    if (rank == 1) member.want_leases();
    member.hear(*frames);
  }
  return true;
}

/// What each of two ranks says while they renew their leases, for the other's first link.
std::array<Inputs, 2> lease_conversation() {
  std::array members{Member(0), Member(3)};
  members[1].want_leases();
  std::array<Inputs, 2> said;
  for (std::size_t turn = 0; turn < 10; ++turn) {
    Inputs frames;
    for (const std::string& frame : std::exchange(members.at(turn % 2).sent, {}))
      frames.insert(frames.end(), {frame, ""});
    members.at(1 - (turn % 2)).hear(frames);
    std::ranges::copy(frames, std::back_inserter(said.at(turn % 2)));
  }
  return said;
}

/// What a leader and a follower really say, and a notice of each kind.
Inputs control_conversations() {
  const Member leader(0);
  Member follower(3);
  follower.hear(leader.sent);
  follower.hear(leader.sent);
  const Decision decision{.change = change_of_four(),
                          .survivors = core::RankSet(std::array{0, 1}),
                          .evicted = core::RankSet(std::array{2}),
                          .newcomers = {{.rank = 4}}};
  Inputs notices;
  using enum GossipMessage::Type;
  for (const auto type :
       {stopping, group_failed, group_left, straggler_query, straggler_hint, call_refused, ping,
        pong, link_failed, refused, decided, cut_off, exited, lost}) {
    notices.push_back(wire(GossipMessage{
        .type = type, .rank = 3, .group = change_of_four().instance(), .body = encode(decision)}));
  }
  Member polling(2);
  polling.lose_a_neighbour();
  Member polled(1);
  polled.hear(polling.sent);
  const auto [granting, leasing] = lease_conversation();
  return {wire(leader.sent), wire(follower.sent), wire(notices), wire(polling.sent),
          wire(polled.sent), wire(granting),      wire(leasing)};
}

bool read_call_notes(std::string_view input) {
  const auto notes = decode<std::vector<core::SignatureReport>>(frame_of(input));
  if (!notes) return false;
  core::GroupInfo group;
  group.rank = 1;
  group.members.resize(notes->size() % 2 == 0 ? 3 : 11);
  group.process_names = std::make_shared<const Inputs>(1, "a rank");
  core::WorkState work;
  work.calls.resize(3);
  work.calls[1].kind = core::Kind::recv;
  core::SignatureChecker check(group);
  check.add(work);
  check.confirm();
  const core::SignatureChecker::Send nowhere = [](int, const core::SignatureReport&) {};
  check.flush(nowhere);
  for (int member = 0; const core::SignatureReport& note : *notes) {
    if (check.receive(member++ * 5 % group.size(), note, nowhere)) break;
    require(check.passed() <= check.added(), "no call passes before it is made");
  }
  return true;
}

}  // namespace

std::vector<Target> control_targets() {
  const PeerTable peer_table{7,
                             {{.size = 2, .host = "a"}, {.rank = 1, .launch_rank = 1, .size = 2}}};
  const core::SignatureReport note{.index = 1, .signature = {.number = 1, .count = 5}};
  using enum StoreMessage::Type;
  return {{"greetings",
           read_greeting,
           {wire(Greeting{.records = Bytes(3)}), wire(Answer{.refusal = "no"}), wire(Hello{}),
            wire(Welcome{"no"}), write_advertisement({.from_outside = {tutti::os::loopback_v6}})}},
          {"handshakes",
           read_handshake,
           {text_of(client_hello(*make_tls(tutti::os::Tls::Role::client, Secret("a secret"))))},
           10,
           true},
          {"sealed-frames", read_sealed_frame, {std::string(100, '\0')}, 10},
          {"store-messages",
           read_store_message,
           {wire(StoreMessage{.type = admit, .peer_table = peer_table, .history = {{.rank = 1}}}),
            wire(StoreMessage{
                .type = waiting, .absent = core::RankSet(std::array{1, 5}), .absent_count = 2})}},
          {"control-frames", read_control_frames, control_conversations()},
          {"call-notes", read_call_notes, {wire(std::vector{note, note})}}};
}

}  // namespace fuzz
