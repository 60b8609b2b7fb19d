#include "cli/summary.hpp"

#include <sys/wait.h>

#include <algorithm>
#include <map>

#include "cli/process.hpp"
#include "control/launch/exit_codes.hpp"
#include "core/util/text.hpp"

namespace tutti::cli {
namespace {

std::string exit_status(const RankExit& exit) {
  if (exit.status == 0) return "finished";
  if (exit_code(exit.status) == control::exit_peer_failed) return "stopped because of another rank";
  if (WIFSIGNALED(exit.status)) return "killed by " + signal_name(WTERMSIG(exit.status));
  return core::format("exited with code {}", WEXITSTATUS(exit.status));
}

/// Prefers a rank that failed by itself, since one that was stopped by that failure may exit first.
const RankExit* first_cause(const std::vector<RankExit>& exits) {
  const RankExit* victim = nullptr;
  for (const RankExit& exit : exits) {
    if (exit.status == 0 || exit.signalled) continue;
    if (exit_code(exit.status) != control::exit_peer_failed) return &exit;
    if (victim == nullptr) victim = &exit;
  }
  return victim;
}

/// True if a rank has succeeded, and none has failed by itself since.
bool has_finished(const std::vector<RankExit>& exits) {
  const auto success = std::ranges::find(exits, 0, &RankExit::status);
  return success != exits.end() && std::all_of(success, exits.end(), [](const RankExit& exit) {
           return exit.status == 0 || exit.signalled ||
                  exit_code(exit.status) == control::exit_peer_failed;
         });
}

}  // namespace

std::string describe(const RankExit& exit) {
  if (WIFSIGNALED(exit.status)) return "was " + exit_status(exit);
  std::string_view line = exit.status == 0 ? std::string_view() : exit.last_error_line;
  if (constexpr std::string_view prefix = "tutti: "; line.starts_with(prefix)) {
    line.remove_prefix(prefix.size());
  }
  return core::format("exited with code {}{}{}", WEXITSTATUS(exit.status), line.empty() ? "" : ": ",
                      line);
}

Summary summarize(const std::vector<RankExit>& exits, int signal, bool keep_going) {
  const RankExit* const cause = first_cause(exits);
  if (cause == nullptr && signal == 0) return {};
  Summary summary = cause != nullptr
                        ? Summary{exit_code(cause->status),
                                  core::format("rank {} {}", cause->rank, describe(*cause))}
                        : Summary{128 + signal, "stopped by " + signal_name(signal)};
  if (keep_going && signal == 0 && has_finished(exits))
    summary = {0, "the job finished, though " + summary.text};
  std::map<std::string, std::vector<int>> others;
  for (const RankExit& exit : exits) {
    if (&exit != cause) others[exit_status(exit)].push_back(exit.rank);
  }
  for (auto& [what, ranks] : others) {
    std::ranges::sort(ranks);
    ranks.erase(std::ranges::unique(ranks).begin(), ranks.end());
    summary.text += core::format("; {} {}", core::name_ranks(ranks), what);
  }
  return summary;
}

}  // namespace tutti::cli
