#pragma once

#include <tutti/tutti.hpp>

#include <vector>

#include "frontend/access.hpp"
#include "support/fakes.hpp"
#include "support/memory.hpp"
#include "support/port.hpp"

namespace test {

/// Blocks until a work has ended, and returns its Error.
template <class Value>
tutti::Error result(const tutti::BasicWork<Value>& work) {
  try {
    work.sync();
  } catch (const tutti::Error& error) {
    return error;
  }
  return {};
}

/// Ranks with an engine and a thread each, for a test that plays all of them from its own thread.
class Cluster {
 public:
  struct Member {
    [[nodiscard]] Ints ints(std::size_t count, int value) const {
      return {gpu.get(), count, value};
    }

    std::shared_ptr<FakeDriver> driver;
    std::unique_ptr<Gpu> gpu;  ///< Null on the host.
    std::unique_ptr<Log> log;
    tutti::Engine engine;
    tutti::Group world;
  };

  /// Makes the engines, and joins nothing yet.
  Cluster(int size, bool gpu, tutti::EngineOptions options = {}) : fakes_(size), gpu_(gpu) {
    for (int rank = 0; rank < size; ++rank) {
      auto log = std::make_unique<Log>();
      options.log = *log;
      members_.push_back({fakes_[rank],
                          gpu ? fakes_[rank]->make_gpu() : nullptr,
                          std::move(log),
                          tutti::detail::Access::make_engine({}, options, fakes_[rank]),
                          {}});
    }
  }
  Cluster(const Cluster&) = delete;
  Cluster& operator=(const Cluster&) = delete;
  ~Cluster() {  // NOLINT(bugprone-exception-escape): a shutdown does not fail
    for (Member& member : members_) member.driver->unhang();
    for (Member& member : members_) member.engine.abort("the test is over");
    for (Member& member : members_) member.engine.shutdown(generous).sync();
  }

  /// Before the join: puts all ranks on the machine's first GPU, in place of the fake.
  void use_real_gpu() {
    is_real_ = true;
    for (Member& member : members_) {
      member.gpu = make_real_gpu(0);
      member.engine = tutti::Engine(tutti::own_thread, {.log = *member.log});
    }
  }

  Member& operator[](int rank) { return members_.at(static_cast<std::size_t>(rank)); }
  [[nodiscard]] int size() const { return static_cast<int>(members_.size()); }
  [[nodiscard]] const Port& port() const { return port_; }

  tutti::BasicWork<tutti::Group> start_join(int rank, tutti::Timeout timeout = generous) {
    const int device = is_real_ ? 0 : Fakes::device(rank);
    return (*this)[rank].engine.join({.rank = rank,
                                      .size = size(),
                                      .address = address_,
                                      .device = gpu_ ? device : tutti::no_gpu,
                                      .timeout = timeout});
  }

  /// With the rank and the size added to `options`.
  tutti::BasicWork<tutti::Group> start_join_with(int rank, tutti::JoinOptions options) {
    options.rank = rank;
    options.size = size();
    return (*this)[rank].engine.join(options);
  }

  void join() {
    std::vector<tutti::BasicWork<tutti::Group>> joins;
    joins.reserve(members_.size());
    for (int rank = 0; rank < size(); ++rank) joins.push_back(start_join(rank));
    for (std::size_t rank = 0; rank < joins.size(); ++rank)
      members_[rank].world = joins[rank].sync();
  }

  /// An all-reduce of one int on all ranks, which also connects the path for that size.
  void warm_up() {
    std::vector<Ints> values;
    std::vector<tutti::Work> works;
    values.reserve(members_.size());
    works.reserve(members_.size());
    for (const Member& member : members_) {
      works.push_back(member.world.all_reduce(values.emplace_back(member.ints(1, 1))));
    }
    for (const tutti::Work& work : works) CHECK_OK(result(work));
    for (const Ints& value : values) CHECK(value.all(size()));
  }

 private:
  Port port_;
  std::string address_ = port_.address();
  Fakes fakes_;
  bool gpu_;
  bool is_real_ = false;
  std::vector<Member> members_;
};

}  // namespace test
