#include "cli/status.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <deque>
#include <future>
#include <stdexcept>
#include <thread>

#include "cli/address.hpp"
#include "cli/status_client.hpp"
#include "executor/loop_thread.hpp"
#include "trace/diagnosis/diagnosis.hpp"
#include "trace/diagnosis/status_table.hpp"

namespace tutti::cli {
namespace {

using trace::JobSnapshot;

/// Stragglers are judged over this many snapshots.
constexpr std::size_t window = 10;
constexpr core::Duration stall = std::chrono::milliseconds(500);

/// A StatusClient on a thread of its own.
class BlockingStatusClient {
 public:
  explicit BlockingStatusClient(const StoreAccess& store) {
    thread_.reactor()->post(
        [reactor = thread_.reactor(), own = client_, store] { own->emplace(reactor, store); });
  }
  BlockingStatusClient(const BlockingStatusClient&) = delete;
  BlockingStatusClient& operator=(const BlockingStatusClient&) = delete;
  ~BlockingStatusClient() {  // NOLINT(bugprone-exception-escape): only a failed allocation throws
    thread_.reactor()->post([own = client_] { (*own).reset(); });
  }

  JobSnapshot query(bool dump) {
    const auto seen = std::make_shared<std::promise<StatusClient::StatusReply>>();
    auto result = seen->get_future();
    thread_.reactor()->post([own = client_, dump, seen] {
      if (*own)
        (*own)->query(
            dump, [seen](StatusClient::StatusReply reply) { seen->set_value(std::move(reply)); });
    });
    StatusClient::StatusReply reply = result.get();
    if (!reply.problem.empty()) throw std::runtime_error(reply.problem);
    return std::move(reply.job_snapshot);
  }

 private:
  executor::LoopThread thread_{"tutti-status"};
  std::shared_ptr<std::optional<StatusClient>> client_ =
      std::make_shared<std::optional<StatusClient>>();
};

std::string report(const JobSnapshot& now, const JobSnapshot& earlier) {
  std::string out = tabulate(now, &earlier);
  const auto add = [&](const char* heading, const std::string& finding) {
    if (!finding.empty()) out += core::format("{}{}\n", heading, core::printable(finding));
  };
  for (const std::string& failure : list_failures(now, false)) add("Failed: ", failure);
  add("Stalled: ", diagnose_job(now, stall).cause.text);
  add("Straggler: ", find_stragglers(now, earlier));
  return out;
}

bool has_ended(const JobSnapshot& job_snapshot) {
  return job_snapshot.snapshots.empty() &&
         std::ranges::all_of(job_snapshot.absent,
                             [](const auto& entry) { return entry.second == "gone"; });
}

}  // namespace

int show_status(const StatusOptions& plan) {
  BlockingStatusClient client(locate_store(plan.address));
  const bool redraws = !plan.once && ::isatty(STDOUT_FILENO) != 0;
  std::deque<JobSnapshot> history{client.query(plan.dump)};
  for (;;) {
    std::this_thread::sleep_for(plan.interval);
    if (history.size() == window) history.pop_front();
    if (has_ended(history.emplace_back(client.query(false)))) {
      std::puts("The job has ended.");
      return 0;
    }
    std::printf("%s%s%s", redraws ? "\x1b[H\x1b[J" : "",
                report(history.back(), history.front()).c_str(), redraws || plan.once ? "" : "\n");
    if (std::fflush(stdout) != 0 || plan.once) return 0;
  }
}

}  // namespace tutti::cli
