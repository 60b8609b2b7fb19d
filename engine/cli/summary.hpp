#pragma once

#include <string>
#include <vector>

namespace tutti::cli {

struct RankExit {
  int rank = 0;
  int status = 0;          ///< From `waitpid`.
  bool signalled = false;  ///< The launcher had told it to stop.
  std::string last_error_line;
};

/// "exited with code 3: its last line on standard error", or "was killed by SIGKILL".
std::string describe(const RankExit& exit);

struct Summary {
  int code = 0;
  std::string text;  ///< Empty if all went well.
};

/// `exits` are in the order in which they happened. `signal` is what the launcher got first, or 0.
Summary summarize(const std::vector<RankExit>& exits, int signal, bool keep_going);

}  // namespace tutti::cli
