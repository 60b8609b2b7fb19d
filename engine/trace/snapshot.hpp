#pragma once

// What one rank knows of its own calls at one moment. It is the reply to another rank's query, and
// the contents of a dump. The field names in `each_field` are the dump's JSON keys: do not rename
// them.

#include <cstdint>
#include <string>
#include <vector>

#include "core/util/rank_set.hpp"

namespace tutti::trace {

/// Written in hexadecimal, since many readers of JSON keep only 53 bits of a number.
struct Id {
  std::uint64_t value = 0;

  [[nodiscard]] std::string to_string() const;
  auto operator<=>(const Id&) const = default;
};

namespace state {
inline constexpr const char* pending = "pending";
inline constexpr const char* succeeded = "succeeded";
inline constexpr const char* failed = "failed";
inline constexpr const char* refused = "refused";  ///< It ended without having started.
}  // namespace state

/// One work. A batch is described by its first call. Ranks are world ranks.
struct Entry {
  Id group;
  std::string operation;
  std::string memory;
  std::uint64_t number = 0;
  std::uint32_t calls = 1;
  bool collective = true;
  std::string signature;
  std::int32_t peer = -1;  ///< The peer of a message, or the root of a collective.
  std::int32_t tag = 0;
  std::uint64_t in_bytes = 0;
  std::uint64_t out_bytes = 0;
  std::string label;
  std::string file;
  std::uint32_t line = 0;
  std::string state;
  std::string error;
  bool awaited = false;
  std::vector<std::int32_t> waiting_for;  ///< As far as its own rank can tell.
  std::int64_t start_ns = 0;
  std::int64_t end_ns = 0;

  [[nodiscard]] bool on_device() const { return memory == "device"; }
  /// "all_reduce #12 [label]".
  [[nodiscard]] std::string title() const;
};

struct GroupRecord {
  Id id;
  std::string name;
  std::uint32_t generation = 0;
  core::RankSet members;
  std::uint64_t host_issued = 0;  ///< These four are sequence numbers of collectives.
  std::uint64_t host_completed = 0;
  std::uint64_t device_issued = 0;
  std::uint64_t device_completed = 0;
  std::string failure;
  bool closed = false;

  [[nodiscard]] std::uint64_t issued(bool device) const {
    return device ? device_issued : host_issued;
  }
  [[nodiscard]] std::uint64_t completed(bool device) const {
    return device ? device_completed : host_completed;
  }
};

/// A rank that is no longer in the job.
struct MissingRank {
  std::int32_t rank = 0;
  std::string state;  ///< "dead", "frozen", "evicted" or "gone".
};

struct Snapshot {
  Id job;
  std::int32_t rank = 0;
  std::string process;  ///< "rank 2 (host b, pid 811)".
  std::string reason;
  std::int64_t origin_unix_ns = 0;  ///< The other times count from this.
  std::int64_t now_ns = 0;
  std::int64_t waited_ns = 0;  ///< The total time with a collective pending.
  std::uint64_t recorded = 0;  ///< How many works have ended; `entries` has the latest.
  bool loop_blocked = false;
  std::vector<MissingRank> absent;
  std::vector<GroupRecord> groups;
  std::vector<Entry> entries;  ///< In call order.

  [[nodiscard]] const GroupRecord* group(Id id) const;
  /// "all_reduce #12 [label] on 'world'".
  [[nodiscard]] std::string title(const Entry& entry) const;
  /// The work that blocks the rank, or blocked it until it failed. Null if there is none.
  [[nodiscard]] const Entry* wait() const;
  [[nodiscard]] const Entry* last_call() const;
};

#define TUTTI_FIELD(name) visit(#name, m.name)

void each_field(Entry& m, auto&& visit) {
  TUTTI_FIELD(group);
  TUTTI_FIELD(operation);
  TUTTI_FIELD(memory);
  TUTTI_FIELD(number);
  TUTTI_FIELD(calls);
  TUTTI_FIELD(collective);
  TUTTI_FIELD(signature);
  TUTTI_FIELD(peer);
  TUTTI_FIELD(tag);
  TUTTI_FIELD(in_bytes);
  TUTTI_FIELD(out_bytes);
  TUTTI_FIELD(label);
  TUTTI_FIELD(file);
  TUTTI_FIELD(line);
  TUTTI_FIELD(state);
  TUTTI_FIELD(error);
  TUTTI_FIELD(awaited);
  TUTTI_FIELD(waiting_for);
  TUTTI_FIELD(start_ns);
  TUTTI_FIELD(end_ns);
}

void each_field(GroupRecord& m, auto&& visit) {
  TUTTI_FIELD(id);
  TUTTI_FIELD(name);
  TUTTI_FIELD(generation);
  TUTTI_FIELD(members);
  TUTTI_FIELD(host_issued);
  TUTTI_FIELD(host_completed);
  TUTTI_FIELD(device_issued);
  TUTTI_FIELD(device_completed);
  TUTTI_FIELD(failure);
  TUTTI_FIELD(closed);
}

void each_field(MissingRank& m, auto&& visit) {
  TUTTI_FIELD(rank);
  TUTTI_FIELD(state);
}

void each_field(Snapshot& m, auto&& visit) {
  TUTTI_FIELD(job);
  TUTTI_FIELD(rank);
  TUTTI_FIELD(process);
  TUTTI_FIELD(reason);
  TUTTI_FIELD(origin_unix_ns);
  TUTTI_FIELD(now_ns);
  TUTTI_FIELD(waited_ns);
  TUTTI_FIELD(recorded);
  TUTTI_FIELD(loop_blocked);
  TUTTI_FIELD(absent);
  TUTTI_FIELD(groups);
  TUTTI_FIELD(entries);
}

#undef TUTTI_FIELD

template <class T>
concept Record = requires(T& m) { each_field(m, [](const char*, auto&) {}); };

void fields(auto& wire, Id& m) { wire(m.value); }
void fields(auto& wire, Record auto& m) {
  each_field(m, [&](const char*, auto& field) { wire(field); });
}

/// Whether the ranks and times in a snapshot from outside are within their limits.
bool is_valid(const Snapshot& snapshot);

}  // namespace tutti::trace
