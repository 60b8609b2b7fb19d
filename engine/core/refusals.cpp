#include "core/refusals.hpp"

#include <algorithm>
#include <climits>

#include "core/group_state.hpp"
#include "core/util/error_data.hpp"

namespace tutti::core {
namespace {

constexpr std::size_t max_remembered = 65536;

}  // namespace

std::vector<CallId> Refusals::add(const WorkState& work) {
  const auto memory = static_cast<std::size_t>(work.memory);
  std::vector<CallId> refused;
  for (const Call& call : work.calls) {
    if (is_collective(call.kind) && call.number != 0) {
      refused.push_back({work.memory, call.kind, call.number});
      std::deque<std::uint64_t>& numbers = collectives_[memory];
      numbers.push_back(call.number);
      if (numbers.size() <= max_remembered) continue;
      forgotten_[memory] = numbers.front();
      numbers.pop_front();
    } else if (is_message(call.kind) && work.graph_mode != GraphMode::planned) {
      const bool from_anyone = call.kind == Kind::recv && call.peer == any_peer;
      if (from_anyone || (call.peer >= 0 && call.peer < work.group->size()))
        messages_.try_emplace(queue_of(work, call), work.error);
    }
  }
  return refused;
}

void Refusals::add_from_peer(const CallId& call, ErrorInfo cause) {
  from_peers_[static_cast<std::size_t>(call.memory)].try_emplace(call.number, std::move(cause));
}

MaybeError Refusals::check_messages(const WorkState& work) {
  MaybeError fault;
  for (const Call& call : work.calls) {
    if (!is_message(call.kind) || work.graph_mode == GraphMode::planned) continue;
    const auto end = messages_.upper_bound({work.memory, call.kind, call.tag, INT_MAX});
    for (auto each = messages_.lower_bound({work.memory, call.kind, call.tag, any_peer});
         each != end;) {
      const auto& [queue, error] = *each;
      if (receipt_of(error).seen) {
        each = messages_.erase(each);
        continue;
      }
      if (!fault && (queue.peer == call.peer || queue.peer == any_peer || call.peer == any_peer)) {
        fault = ErrorInfo{
            cause_of(error).code,
            core::format(
                "it would take the place of a message that was refused; await that one first: {}",
                error.what())};
      }
      ++each;
    }
  }
  return fault;
}

bool Refusals::holds_back_for(const WorkState& work) const {
  return std::ranges::any_of(work.calls, [&](const Call& call) {
    const auto found = messages_.find(queue_of(work, call));
    return found != messages_.end() && &receipt_of(found->second) == &receipt_of(work.error);
  });
}

MaybeError Refusals::compare(Memory memory, std::uint64_t issued) {
  const auto index = static_cast<std::size_t>(memory);
  std::map<std::uint64_t, ErrorInfo>& theirs = from_peers_[index];
  while (!theirs.empty() && theirs.begin()->first <= issued) {
    auto refusal = theirs.extract(theirs.begin());
    if (refusal.key() > forgotten_[index] &&
        !std::ranges::binary_search(collectives_[index], refusal.key())) {
      return std::move(refusal.mapped());
    }
  }
  return {};
}

}  // namespace tutti::core
