#include "core/call_check.hpp"

#include <algorithm>

#include "core/group_state.hpp"

namespace tutti::core {
namespace {

constexpr int arity = 4;

}  // namespace

CallCheck::CallCheck(const GroupInfo& group)
    : group_(group), parent_(group.rank == 0 ? -1 : (group.rank - 1) / arity) {
  const int first = (group.rank * arity) + 1;
  for (int member = first; member < std::min(first + arity, group.size()); ++member) {
    children_.push_back({member});
  }
}

void CallCheck::add(const WorkState& work) {
  for (const Call& call : work.calls) {
    if (!is_message(call.kind)) own_.push_back(signature_of(work, call));
  }
  added_ = agreed_ + own_.size();
}

void CallCheck::drop_unconfirmed() {
  added_ = confirmed_;
  own_.resize(added_ - agreed_);
}

void CallCheck::start_over() noexcept {
  sent_ = agreed_;
  reported_ = 0;
  for (Child& child : children_) child.told = 0;
}

Fault CallCheck::flush(const Send& send, bool urgent) { return advance(send, urgent, -1); }

Fault CallCheck::receive(int member, const CheckNote& note, const Send& send) {
  const auto child = std::ranges::find(children_, member, &Child::member);
  if (child != children_.end()) {
    for (std::uint64_t place = note.first; const Signature& call : note.calls) {
      if (place++ == child->compared + child->waiting.size()) child->waiting.push_back(call);
    }
    child->agreed = std::max(child->agreed, note.agreed);
  } else if (member == parent_ && note.agreed > agreed_ && note.agreed <= confirmed_ &&
             std::ranges::all_of(children_,
                                 [&](const Child& each) { return note.agreed <= each.compared; })) {
    own_.erase(own_.begin(), own_.begin() + static_cast<std::ptrdiff_t>(note.agreed - agreed_));
    agreed_ = note.agreed;
    sent_ = std::max(sent_, agreed_);
  }
  return advance(send, note.urgent, member);
}

Fault CallCheck::compare(Child& child, std::uint64_t confirmed) {
  for (; !child.waiting.empty() && child.compared < confirmed; ++child.compared) {
    const Signature& own = own_[child.compared - agreed_];
    if (child.waiting.front() != own) {
      return mismatch(group_, child.member, child.waiting.front(), group_.rank, own);
    }
    child.waiting.pop_front();
  }
  return {};
}

Fault CallCheck::advance(const Send& send, bool urgent, int source) {
  const std::uint64_t confirmed = confirmed_;
  std::uint64_t below = confirmed;
  for (Child& child : children_) {
    if (Fault fault = compare(child, confirmed)) return fault;
    below = std::min({below, child.compared, child.agreed});
  }
  const auto own_at = [&](std::uint64_t place) {
    return own_.begin() + static_cast<std::ptrdiff_t>(place - agreed_);
  };
  // News from above is not answered, or a busy group would trade notes without pause.
  const bool urges_parent = urgent && source != parent_;
  const bool has_news = (confirmed > sent_ || below > reported_) && (urgent || source != parent_);
  if (parent_ < 0) {
    own_.erase(own_.begin(), own_at(below));
    agreed_ = below;
  } else if (has_news || urges_parent) {
    send(parent_, {group_.id, sent_, {own_at(sent_), own_at(confirmed)}, below, urges_parent});
    reported_ = below;
  }
  if (parent_ < 0 || has_news) sent_ = confirmed;
  for (Child& child : children_) {
    const bool urges = urgent && source != child.member;
    if (child.told == agreed_ && !urges) continue;
    child.told = agreed_;
    send(child.member, {.group = group_.id, .agreed = agreed_, .urgent = urges});
  }
  return {};
}

}  // namespace tutti::core
