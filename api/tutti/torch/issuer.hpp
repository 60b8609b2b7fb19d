#pragma once

#include <c10/util/FunctionRef.h>

#include <atomic>
#include <map>
#include <mutex>
#include <thread>

#include "tutti/torch/errors.hpp"
#include "tutti/torch/groups.hpp"
#include "tutti/torch/work.hpp"

namespace tutti::pytorch {

/// One of torch's calls, before it starts.
struct Request {
  c10d::OpType type = c10d::OpType::COALESCED;
  const char* title = "tutti:coalesced";  ///< For the profiler.
  Options options{};
  bool is_async = true;
  int peer = Groups::no_peer;  ///< Of a message that goes through a group of two.
  Staging staging{};
  CallSite site = hooks().call_site();
};

/// Starts requests on the right group and stream, from any thread. While a thread coalesces, it
/// collects that thread's requests in a batch.
class Issuer {
 public:
  Issuer(std::shared_ptr<Groups> groups, std::chrono::milliseconds timeout)
      : groups_(std::move(groups)), timeout_(timeout) {}

  [[nodiscard]] Groups& groups() const noexcept { return *groups_; }
  [[nodiscard]] std::chrono::milliseconds timeout() const noexcept { return timeout_; }
  void set_timeout(std::chrono::milliseconds timeout) noexcept { timeout_ = timeout; }
  [[nodiscard]] std::uint64_t issued() const noexcept { return issued_; }

  /// `call(target)` makes the call on a Group or on a Batch. The work is null if it is coalesced.
  template <class Call>
  WorkPtr issue(Request& request, Call call) {
    if (is_coalescing()) return issue_batch(request, [&](const Batch& batch) { call(batch); });
    return start(request, call);
  }
  WorkPtr issue_batch(Request& request, c10::function_ref<void(const Batch&)> fill);
  WorkPtr start(Request& request, c10::function_ref<tutti::Work(const Group&)> call);

  [[nodiscard]] bool is_coalescing() const;
  void start_coalescing();
  WorkPtr end_coalescing();

 private:
  struct Coalesced {
    Request request;
    std::optional<Batch> batch{};
  };

  const Groups::Member& member_for(const Request& request);
  std::shared_ptr<Coalesced> own_coalesced(bool take) const;

  std::shared_ptr<Groups> groups_;
  std::atomic<std::chrono::milliseconds> timeout_;
  std::atomic<std::uint64_t> issued_ = 0;
  std::mutex call_mutex_;  ///< A Group takes one call at a time.
  mutable std::mutex coalesced_mutex_;
  mutable std::map<std::thread::id, std::shared_ptr<Coalesced>> coalesced_;
};

}  // namespace tutti::pytorch
