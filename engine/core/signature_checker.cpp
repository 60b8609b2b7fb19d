#include "core/signature_checker.hpp"

#include <algorithm>
#include <utility>

#include "core/block_routing.hpp"
#include "core/group_state.hpp"
#include "core/util/hash.hpp"

namespace tutti::core {
namespace {

using ReportType = SignatureReport::Type;

constexpr int arity = 8;

bool matches(Signature send, const Signature& recv) {
  if (send.kind == Kind::send) send.kind = Kind::recv;
  return send == recv;
}

ErrorInfo message_mismatch(const GroupInfo& group, int sender, const Signature& send, int receiver,
                           const Signature& recv) {
  ErrorInfo cause = mismatch(group, sender, send, receiver, recv);
  if (send.kind == recv.kind && send.type == recv.type && send.number == recv.number &&
      send.tag == recv.tag && send.opaque_size == recv.opaque_size) {
    cause.text = core::format("{} gives {} elements in {} #{} where {} takes {}",
                              group.describe(sender), send.elements(), traits(send.kind).name,
                              send.number, group.describe(receiver), recv.elements());
  } else if (is_message(send.kind) && is_message(recv.kind) && send.number != recv.number) {
    cause.text += ", one before an all_to_all, a gather or a scatter and the other after it";
  }
  return cause;
}

}  // namespace

void SignatureChecker::Inbox::add(const SignatureReport& report) {
  if (report.index != next) return void(out_of_order.try_emplace(report.index, report));
  reports.push(report);
  for (++next; !out_of_order.empty(); ++next) {
    const auto found = out_of_order.extract(next);
    if (found.empty()) break;
    reports.push(found.mapped());
  }
}

SignatureChecker::SignatureChecker(const GroupInfo& group) : group_(group) {
  const int first = is_tree() ? (group.rank * arity) + 1 : 0;
  for (int member = first; member < std::min(first + arity, group.size()); ++member) {
    if (member != group.rank) sources_.push_back({member});
  }
  if (is_tree() && group.rank != 0) parent_ = (group.rank - 1) / arity;
  static_assert(max_without_tree <= arity);
}

bool SignatureChecker::is_tree() const noexcept { return group_.size() > max_without_tree; }

bool SignatureChecker::is_awaited(const SignatureReport& report) const noexcept {
  return report.type != ReportType::send || group_.strict;
}

void SignatureChecker::stage(ReportType type, int peer, const Signature& signature,
                             std::uint64_t balance) {
  staged_.push_back({{group_.id, type, 0, signature, balance}, peer});
  ++staged_count_;
  if (is_awaited(staged_.back().report)) ++added_;
}

[[gnu::flatten]] void SignatureChecker::add(const WorkState& work) {
  for (const Call& call : work.calls) {
    if (is_message(call.kind)) {
      // Validation has matched a rank's messages to itself.
      if (call.peer == group_.rank) continue;
      stage(call.kind == Kind::send ? ReportType::send : ReportType::recv, call.peer,
            signature_of(work, call));
    } else if (group_.size() > 1 && is_exchange(call.kind) && has_layout(call.kind) &&
               !is_resizing(call.op)) {
      stage_exchange(work, call);
    } else if (group_.size() > 1) {
      Signature signature = signature_of(work, call);
      signature.batched = call.batched;
      signature.flags |= call.registered;
      if (call.placement != 0) {
        signature.flags |= Signature::symmetric;
        signature.root = call.placement;
      }
      stage(ReportType::collective, 0, signature);
    }
  }
}

// In a `_v` exchange each pair of ranks has its own counts. If any pair disagrees, the balance
// keeps every rank from succeeding. A small group also compares each block as a message, to find
// which pair it is.
[[gnu::noinline]] void SignatureChecker::stage_exchange(const WorkState& work, const Call& call) {
  const int rank = group_.rank;
  Signature signature = signature_of(work, call);
  const std::size_t whole = staged_.size();
  stage(ReportType::collective, 0, signature);
  std::uint64_t balance = 0;
  for (int peer = 0; peer < group_.size(); ++peer) {
    if (peer == rank) continue;
    if (const auto block = outgoing_block(work, call, rank, peer)) {
      signature.count = block->count;
      balance += mix(block->count, rank, peer);
      if (!is_tree()) stage(ReportType::send, peer, signature);
    }
    if (const auto block = incoming_block(work, call, rank, peer)) {
      signature.count = block->count;
      balance -= mix(block->count, peer, rank);
      if (!is_tree()) stage(ReportType::recv, peer, signature);
    }
  }
  staged_[whole].report.balance = balance;
}

void SignatureChecker::drop_unconfirmed() {
  for (; has_unconfirmed(); --staged_count_) {
    if (is_awaited(staged_.back().report)) --added_;
    staged_.pop_back();
  }
}

MaybeError SignatureChecker::flush(const Send& send) {
  const auto end = staged_.end() - static_cast<std::ptrdiff_t>(staged_count_ - confirmed_);
  MaybeError fault;
  for (auto each = staged_.begin(); each != end && !fault; ++each) {
    fault = each->report.type == ReportType::collective
                ? commit_collective(each->report, send)
                : commit_message(each->report, each->peer, send);
  }
  staged_.erase(staged_.begin(), end);
  count_passed();
  return fault;
}

MaybeError SignatureChecker::commit_collective(SignatureReport report, const Send& send) {
  const std::uint64_t position = merged_ + collectives_.size();
  report.index = static_cast<std::uint32_t>(position);
  if (is_exchange(report.signature.kind) || report.signature.kind == Kind::with_nccl) ++exchanges_;
  collectives_.push(report);
  checks_.push({&agreed_, position});
  if (!is_tree()) {
    for (const Source& source : sources_) send(source.member, report);
  }
  return compare_collectives(send);
}

MaybeError SignatureChecker::commit_message(SignatureReport report, int peer, const Send& send) {
  const bool is_send = report.type == ReportType::send;
  Pair& pair = pairs_[peer];
  Messages& own = is_send ? pair.sends : pair.receives;
  // If the two ranks' exchange counts differ, NCCL would match it with a block of an exchange.
  if (is_message(report.signature.kind)) report.signature.number = exchanges_;
  report.index = static_cast<std::uint32_t>(own.count);
  if (is_awaited(report)) {
    own.own.push(report.signature);
    checks_.push({&own.theirs.compared, own.count});
  }
  ++own.count;
  if (is_send || group_.strict) send(peer, report);
  return compare(own, peer, is_send);
}

MaybeError SignatureChecker::receive(int member, const SignatureReport& report, const Send& send) {
  MaybeError fault;
  if (report.type == ReportType::collective) {
    const auto source = std::ranges::find(sources_, member, &Source::member);
    if (source != sources_.end()) source->inbox.add(report);
    fault = compare_collectives(send);
  } else if (report.type != ReportType::agreed) {
    const bool is_recv = report.type == ReportType::recv;
    Messages& own = is_recv ? pairs_[member].sends : pairs_[member].receives;
    own.theirs.add(report);
    fault = compare(own, member, is_recv);
  } else if (const std::uint32_t more = report.index - static_cast<std::uint32_t>(agreed_);
             member == parent_ && more != 0 && more <= merged_ - agreed_) {
    agreed_ += more;
    tell_children(send);
  }
  count_passed();
  return fault;
}

MaybeError SignatureChecker::compare(Messages& messages, int peer, bool own_are_sends) {
  Inbox& inbox = messages.theirs;
  for (; !messages.own.empty() && !inbox.reports.empty(); ++inbox.compared) {
    const Signature& own = messages.own.front();
    const Signature& theirs = inbox.reports.front().signature;
    if (own_are_sends && !matches(own, theirs))
      return message_mismatch(group_, group_.rank, own, peer, theirs);
    if (!own_are_sends && !matches(theirs, own))
      return message_mismatch(group_, peer, theirs, group_.rank, own);
    messages.own.pop();
    inbox.reports.pop();
  }
  return {};
}

MaybeError SignatureChecker::compare_collectives(const Send& send) {
  const std::uint64_t end = merged_ + collectives_.size();
  std::uint64_t merged = end;
  for (auto& [member, inbox] : sources_) {
    for (; !inbox.reports.empty() && inbox.compared < end; ++inbox.compared) {
      SignatureReport& own = collectives_[inbox.compared - merged_];
      const SignatureReport& theirs = inbox.reports.front();
      if (theirs.signature != own.signature)
        return mismatch(group_, member, theirs.signature, group_.rank, own.signature);
      own.balance += theirs.balance;
      inbox.reports.pop();
    }
    merged = std::min(merged, inbox.compared);
  }
  for (; merged_ < merged; ++merged_) {
    const SignatureReport& report = collectives_.front();
    if (parent_ >= 0) {
      send(parent_, report);
    } else if (report.balance != 0 && is_tree()) {
      return ErrorInfo{Errc::mismatch,
                       core::format("in {}, some rank gives another a count that it does not take",
                                    report.signature.to_string())};
    } else if (report.balance != 0) {
      break;  // The two ranks that disagree will report a more precise error.
    }
    collectives_.pop();
  }
  if (parent_ < 0 && std::exchange(agreed_, merged_) != merged_ && is_tree()) tell_children(send);
  return {};
}

void SignatureChecker::tell_children(const Send& send) const {
  for (const Source& child : sources_)
    send(child.member, {group_.id, ReportType::agreed, static_cast<std::uint32_t>(agreed_)});
}

void SignatureChecker::count_passed() {
  for (; !checks_.empty() && *checks_.front().progress > checks_.front().position; ++passed_)
    checks_.pop();
}

}  // namespace tutti::core
