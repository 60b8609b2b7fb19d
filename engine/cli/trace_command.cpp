#include "cli/trace_command.hpp"

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <fstream>
#include <sstream>
#include <stdexcept>

#include "os/files.hpp"
#include "os/unique_fd.hpp"
#include "trace/diagnosis/diagnosis.hpp"
#include "trace/diagnosis/status_table.hpp"
#include "trace/dump_files.hpp"
#include "trace/json.hpp"

namespace tutti::cli {
namespace {

namespace fs = std::filesystem;
using trace::JobSnapshot;
using trace::Snapshot;

constexpr std::uintmax_t largest_dump = std::uintmax_t{256} << 20U;

void print(const std::string& line) { std::printf("%s\n", core::printable(line).c_str()); }

std::int64_t taken_at(const Snapshot& dump) { return dump.origin_unix_ns + dump.now_ns; }

fs::path latest_job() {
  const fs::path root = trace::default_dump_root();
  fs::path latest;
  std::error_code error;
  for (const auto& job : fs::directory_iterator(root, error)) {
    if (latest.empty() || job.last_write_time() > fs::last_write_time(latest)) latest = job;
  }
  if (!latest.empty()) return latest;
  throw std::runtime_error(
      core::format("there are no dumps in {}; give the folder that has them", root.string()));
}

std::variant<Snapshot, std::string> read_file(const fs::directory_entry& file) {
  std::error_code error;
  if (!file.is_regular_file(error)) return "it is not a plain file";
  if (file.file_size(error) > largest_dump)
    return "it is larger than the 256 MiB that a dump can be";
  const std::ifstream in(file.path(), std::ios::binary);
  if (!in) return os::describe_errno(errno);
  std::ostringstream whole;
  whole << in.rdbuf();
  return trace::read_dump(whole.view());
}

struct Found {
  fs::path path;
  Snapshot dump;
};

/// Returns the dumps under `directory`, oldest first.
std::vector<Found> read_all(const fs::path& directory, const fs::path& timeline) {
  std::error_code error;
  const fs::recursive_directory_iterator walk(directory,
                                              fs::directory_options::skip_permission_denied, error);
  if (error) {
    throw std::runtime_error(core::format("cannot read {}: {}; give the folder that has the dumps",
                                          directory.string(), error.message()));
  }
  std::vector<fs::directory_entry> files(begin(walk), end(walk));
  std::ranges::sort(files);
  std::vector<Found> found;
  for (const fs::directory_entry& file : files) {
    if (file.is_directory(error)) continue;
    auto read = read_file(file);
    const bool is_output = fs::equivalent(file, timeline, error);
    if (auto* const dump = std::get_if<Snapshot>(&read)) {
      if (is_output)
        throw std::runtime_error(
            core::format("{} is a dump; give --output another name", timeline.string()));
      found.push_back({file.path(), std::move(*dump)});
    } else if (!is_output) {
      print(core::format("Skipped {}: {}", file.path().string(), std::get<std::string>(read)));
    }
  }
  std::ranges::sort(found, {},
                    [](const Found& each) { return std::pair(taken_at(each.dump), each.path); });
  return found;
}

JobSnapshot merge(std::vector<Found> found, const std::string& job) {
  JobSnapshot job_snapshot;
  std::map<int, fs::path> sources;
  std::set<std::string> other_jobs;
  std::string latest_other;
  for (Found& each : found) {
    if (const std::string own = each.dump.job.to_string(); own != job) {
      other_jobs.insert(latest_other = own);
      continue;
    }
    if (const fs::path older = std::exchange(sources[each.dump.rank], each.path); !older.empty()) {
      print(core::format("Skipped {}: {} is of the same rank, and no older", older.string(),
                         each.path.string()));
    }
    job_snapshot.add(std::move(each.dump));
  }
  if (!other_jobs.empty()) {
    print(core::format("Skipped the dumps of {}{}; --job {} reads the latest of those",
                       other_jobs.size(), other_jobs.size() == 1 ? " other job" : " other jobs",
                       latest_other));
  }
  return job_snapshot;
}

void note_missing(JobSnapshot& job_snapshot) {
  core::RankSet members;
  for (const auto& [rank, own] : job_snapshot.snapshots) {
    for (const trace::GroupRecord& group : own.groups) members.insert(group.members);
  }
  std::vector<int> missing = members.ranks();
  std::erase_if(missing, [&](int rank) { return job_snapshot.snapshots.contains(rank); });
  for (const int rank : missing) job_snapshot.absent.emplace(rank, "unrecorded");
  if (!missing.empty()) print("There is no dump from " + core::name_ranks(missing));
}

/// Picks a file name in the folder that is unused, or that holds an earlier timeline.
fs::path default_timeline(const fs::path& directory) {
  for (int number = 1;; ++number) {
    const fs::path file =
        directory / (number == 1 ? "timeline.json" : core::format("timeline-{}.json", number));
    std::error_code error;
    const fs::file_status status = fs::symlink_status(file, error);
    if (!fs::exists(status) ||
        (fs::is_regular_file(status) &&
         os::read_start(file, trace::timeline_start.size(), error) == trace::timeline_start)) {
      return file;
    }
  }
}

std::error_code save_timeline(const JobSnapshot& job_snapshot, const fs::path& file,
                              bool is_users_choice) {
  if (is_users_choice) {  // It may well be a pipe, or a link.
    std::ofstream out(file, std::ios::binary);
    write_timeline(job_snapshot, out);
    out.close();
    return {out ? 0 : errno, std::generic_category()};
  }
  std::ostringstream out;
  write_timeline(job_snapshot, out);
  return os::replace_file(file, out.view());
}

}  // namespace

int show_trace(const TraceOptions& plan) {
  fs::path directory =
      plan.directory.empty() ? trace::dump_directory().value_or("") : plan.directory;
  if (directory.empty()) directory = latest_job();
  const fs::path timeline =
      plan.timeline.empty() ? default_timeline(directory) : fs::path(plan.timeline);
  std::vector<Found> found = read_all(directory, timeline);
  const std::string job = plan.job.empty() && !found.empty()
                              ? found.back().dump.job.to_string()
                              : core::lower_case(core::trim(plan.job));
  JobSnapshot job_snapshot = merge(std::move(found), job);
  if (job_snapshot.snapshots.empty()) {
    throw std::runtime_error(
        core::format("there are no dumps{} in {}; give the folder that TUTTI_TRACE_DIR named",
                     job.empty() ? "" : " of job " + job, directory.string()));
  }
  note_missing(job_snapshot);

  const auto first = std::ranges::min_element(
      job_snapshot.snapshots, {}, [](const auto& entry) { return taken_at(entry.second); });
  print(core::format("Job {}, in {}", job, directory.string()));
  std::fputs(tabulate(job_snapshot).c_str(), stdout);
  const std::set<std::string> failures = list_failures(job_snapshot, true);
  for (const std::string& failure : failures) print("Failed: " + failure);
  if (failures.empty()) print("Dumped because " + first->second.reason);
  const std::string diagnosis = diagnose_job(job_snapshot).cause.text;
  print("Verdict: " + (diagnosis.empty() ? "no rank was holding up another" : diagnosis));

  if (const std::error_code error = save_timeline(job_snapshot, timeline, !plan.timeline.empty())) {
    throw std::runtime_error(core::format("cannot write {}: {}; give another place with --output",
                                          timeline.string(), error.message()));
  }
  print(core::format("Timeline: {}, for Perfetto or chrome://tracing", timeline.string()));
  return 0;
}

}  // namespace tutti::cli
