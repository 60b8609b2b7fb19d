#include "core/util/rank_set.hpp"

#include <algorithm>
#include <iterator>

namespace tutti::core {

RankSet::RankSet(std::span<const int> ranks) {
  std::vector<int> sorted(ranks.begin(), ranks.end());
  std::ranges::sort(sorted);
  for (const int rank : sorted) append({rank, rank + 1});
}

void RankSet::append(Run run) {
  if (runs.empty() || runs.back().end < run.first) return runs.push_back(run);
  runs.back().end = std::max(runs.back().end, run.end);
}

int RankSet::size() const noexcept {
  int count = 0;
  for (const Run& run : runs) count += run.end - run.first;
  return count;
}

bool RankSet::contains(int rank) const noexcept {
  const auto run = std::ranges::upper_bound(runs, rank, {}, &Run::end);
  return run != runs.end() && run->first <= rank;
}

std::vector<int> RankSet::ranks() const {
  std::vector<int> all;
  for (const Run& run : runs) {
    for (int rank = run.first; rank < run.end; ++rank) all.push_back(rank);
  }
  return all;
}

bool RankSet::is_valid() const noexcept {
  int previous_end = -1;
  for (const Run& run : runs) {
    if (run.first <= previous_end || run.end <= run.first || run.end > max_ranks) return false;
    previous_end = run.end;
  }
  return true;
}

void RankSet::insert(int rank) { insert(RankSet(std::span(&rank, 1))); }

void RankSet::insert(const RankSet& other) {
  if (other.empty()) return;
  std::vector<Run> both;
  std::ranges::merge(runs, other.runs, std::back_inserter(both), {}, &Run::first, &Run::first);
  runs.clear();
  for (const Run& run : both) append(run);
}

RankSet RankSet::without(const RankSet& other) const {
  RankSet rest;
  for (Run run : runs) {
    for (auto cut = std::ranges::upper_bound(other.runs, run.first, {}, &Run::end);
         cut != other.runs.end() && cut->first < run.end; ++cut) {
      if (cut->first > run.first) rest.append({run.first, cut->first});
      run.first = cut->end;
    }
    if (run.first < run.end) rest.append(run);
  }
  return rest;
}

}  // namespace tutti::core
