#include "trace/dump_files.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <vector>

#include "core/util/text.hpp"
#include "os/environment.hpp"
#include "os/files.hpp"
#include "trace/json.hpp"

namespace tutti::trace {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t max_jobs_kept = 16;

/// Other users can write to the parent directory, so `root` is accepted only if this user owns it.
bool make_private(const fs::path& root) {
  struct stat status{};
  ::mkdir(root.c_str(), S_IRWXU);
  if (::lstat(root.c_str(), &status) != 0) return false;
  errno = EACCES;
  return S_ISDIR(status.st_mode) && status.st_uid == ::geteuid();
}

fs::path folder_for(Id job, const fs::path& directory) {
  return directory.empty() ? default_dump_root() / ("job-" + job.to_string()) : directory;
}

void drop_old_jobs(const fs::path& root) {
  std::error_code ignored;
  std::vector<std::pair<fs::file_time_type, fs::path>> jobs;
  for (fs::directory_iterator each(root, ignored), end; each != end; each.increment(ignored)) {
    if (!each->path().filename().string().starts_with("job-")) continue;
    jobs.emplace_back(each->last_write_time(ignored), each->path());
  }
  std::ranges::sort(jobs, std::greater());
  for (std::size_t i = max_jobs_kept; i < jobs.size(); ++i) fs::remove_all(jobs[i].second, ignored);
}

}  // namespace

fs::path default_dump_root() {
  const char* const temporary = os::read_variable("TMPDIR");
  return fs::path(temporary == nullptr || *temporary == 0 ? "/tmp" : temporary) /
         core::format("tutti-dumps-{}", ::geteuid());
}

std::optional<std::string> dump_directory(std::string_view option) {
  const char* const variable = os::read_variable("TUTTI_TRACE_DIR");
  const std::string directory(option.empty() && variable != nullptr ? core::trim(variable)
                                                                    : option);
  return core::lower_case(directory) == "off" ? std::nullopt : std::optional(directory);
}

std::string find_dumps(Id job) {
  const fs::path folder = folder_for(job, dump_directory().value_or(""));
  std::error_code ignored;
  for (fs::directory_iterator each(folder, ignored), end; each != end; each.increment(ignored)) {
    if (each->path().string().ends_with(job.to_string() + ".json")) return folder;
  }
  return {};
}

std::string save_dump(Snapshot snapshot, const fs::path& directory) {
  const std::string job = snapshot.job.to_string();
  const fs::path folder = folder_for(snapshot.job, directory);
  const fs::path file = folder / core::format("rank-{}-{}.json", snapshot.rank, job);
  const auto problem = [&](std::error_code error) {
    return core::format(
        "cannot write {}: {}; give another folder in TUTTI_TRACE_DIR or "
        "EngineOptions::trace_directory",
        file.string(), error.message());
  };
  if (directory.empty() && !make_private(folder.parent_path())) {
    return problem({errno, std::generic_category()});
  }
  std::error_code error;
  if (fs::create_directories(folder, error) && directory.empty())
    drop_old_jobs(folder.parent_path());
  if (!error) error = os::replace_file(file, write_dump(std::move(snapshot)));
  return error ? problem(error) : "";
}

}  // namespace tutti::trace
