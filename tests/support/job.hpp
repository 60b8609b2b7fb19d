#pragma once

#include <deque>
#include <optional>

#include "cli/gpu_sharing.hpp"
#include "support/checks.hpp"
#include "support/command.hpp"
#include "support/port.hpp"

namespace test {

/// Ranks of a scenario that are started by hand, so no launcher steps in. Rank 0 hosts the store,
/// unless `host_store` comes first.
class Job {
 public:
  Job(const std::string& scenario, const std::string& backend, int size, int victim, int absent = 0)
      : words_{program("scenario"), scenario, backend, std::to_string(victim)}, size_(size) {
    for (int rank = 0; rank < size - absent; ++rank) start_next();
  }

  void host_store() {
    REQUIRE(store.emplace(std::vector<std::string>{program("tutti"), "store", address()})
                .await_output("The store is at"));
    variables["TUTTI_STORE_PORT"] = std::to_string(port_.endpoint().port);
  }
  void start_next() { start(static_cast<int>(ranks_.size())); }
  Command& start(int rank) {
    tutti::cli::Variables own{{"RANK", std::to_string(rank)},
                              {"WORLD_SIZE", std::to_string(size_)},
                              {"MASTER_ADDR", address()},
                              {"NCCL_SOCKET_IFNAME", "lo"}};
    own.merge(
        tutti::cli::gpu_sharing_variables(static_cast<int>(ranks_.size()), port_.endpoint().port));
    own.insert(variables.begin(), variables.end());
    return ranks_.emplace_back(words_, own);
  }

  /// In the order in which they were started.
  Command& operator[](int rank) { return ranks_.at(static_cast<std::size_t>(rank)); }
  [[nodiscard]] const Port& port() const { return port_; }
  [[nodiscard]] std::string address() const { return port_.address(); }
  void await_all(std::string_view words) {
    for (Command& rank : ranks_) REQUIRE_MESSAGE(rank.await_output(words), rank.output());
  }

  /// Requires the exit code, within the generous limit from `since`.
  void expect(int rank, int code, std::string_view words, Clock::time_point since = Clock::now()) {
    CHECK_MESSAGE((*this)[rank].finish() == code, (*this)[rank].output());
    CHECK(Clock::now() - since < generous);
    CHECK_HAS((*this)[rank].output(), words);
    CHECK(!contains((*this)[rank].output(), "WRONG DATA"));
  }

  tutti::cli::Variables variables;  ///< For the ranks that start from now on.
  std::optional<Command> store;

 private:
  std::vector<std::string> words_;
  int size_;
  Port port_;
  std::deque<Command> ranks_;
};

}  // namespace test
