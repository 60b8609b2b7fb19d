#include "report.hpp"

#include <tutti/version.hpp>

#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>
#include <stdexcept>

#include "os/files.hpp"
#include "table.hpp"

namespace bench {
namespace {

using Json = nlohmann::ordered_json;

constexpr int format_version = 1;

Json to_json(const std::optional<Measurement>& m) {
  if (!m) return nullptr;
  Json out{{"time", m->time},
           {"cpu_time", m->cpu_time},
           {"alg_bw", m->algorithm_bandwidth},
           {"bus_bw", m->bus_bandwidth},
           {"nwrong", m->wrong ? Json(*m->wrong) : Json()}};
  if (const auto& s = m->spread) {
    out["iterations"] = {{"min", s->least}, {"p50", s->median}, {"p90", s->p90},
                         {"p99", s->p99},   {"max", s->most},   {"cv_percent", s->variation}};
  }
  if (m->raw_time) out["raw_time"] = *m->raw_time;
  if (m->raw_cpu_time) out["raw_cpu_time"] = *m->raw_cpu_time;
  return out;
}

}  // namespace

Report::Report(const Settings& settings, int rank, int ranks, std::string machine)
    : settings_(settings), speaks_(rank == 0), ranks_(ranks), machine_(std::move(machine)) {
  save("unfinished");
  comment(settings.command);
  comment("tutti " TUTTI_VERSION ", ranks: " + std::to_string(ranks) + ", on " + machine_);
}

Report::~Report() {
  try {
    if (!concluded_) save("unfinished");
  } catch (const std::exception& error) {
    std::fprintf(stderr, "tutti-bench: %s\n", error.what());
  }
}

void Report::comment(const std::string& line) const {
  if (speaks_) std::printf("#%s%s\n", line.empty() ? "" : " ", line.c_str());
  std::fflush(stdout);
}

void Report::add(const Row& row) {
  if (!speaks_) return;
  if (rows_.empty()) print_table_heading(settings_);
  print_table_row(settings_, rows_.emplace_back(row));
  save_now_and_then();
}

void Report::add(const Figure& figure) {
  if (!speaks_) return;
  figures_.push_back(figure);
  std::printf("%-72s %12.3f %s\n", figure.name.c_str(), figure.value, figure.unit.c_str());
  save_now_and_then();
}

void Report::add(const std::string& name, Samples& times, bool in_milliseconds) {
  const double unit = in_milliseconds ? 1e3 : 1;
  add(Figure{name + ", median", times.median() / unit, in_milliseconds ? "ms" : "us"});
  add(Figure{name + ", most", times.quantile(1) / unit, in_milliseconds ? "ms" : "us"});
}

void Report::conclude(const std::string& problem) {
  concluded_ = true;
  save(problem.empty() ? "ok" : "failed");
  if (!problem.empty()) throw std::runtime_error(problem);
}

void Report::save_now_and_then() {
  std::fflush(stdout);
  if (Clock::now() - saved_ > std::chrono::seconds(1)) save("unfinished");
}

// Through another file, so that a run that is killed leaves a whole one. A pipe gets only the last.
void Report::save(const char* outcome) {
  namespace fs = std::filesystem;
  if (!speaks_ || settings_.output_file.empty()) return;
  std::error_code error;
  const fs::path target = settings_.output_file;
  const bool direct =
      fs::exists(target, error) && !fs::is_regular_file(fs::symlink_status(target, error));
  if (direct && !concluded_ && !fs::is_directory(target, error)) return;

  Json all{{"format", "tutti-bench"},
           {"version", format_version},
           {"library", "tutti"},
           {"library_version", TUTTI_VERSION},
           {"command", settings_.command},
           {"subject", settings_.subject},
           {"backend", settings_.backend == Backend::nccl ? "nccl" : "host"},
           {"machine", machine_},
           {"ranks", ranks_},
           {"blocking", static_cast<int>(settings_.blocking)},
           {"outcome", outcome},
           {"results", Json::array()},
           {"figures", Json::array()}};
  for (const Row& row : rows_) {
    all["results"].push_back({{"size", row.size},
                              {"count", row.count},
                              {"type", row.type},
                              {"redop", row.op},
                              {"root", row.root},
                              {"out_of_place", to_json(row.out_of_place)},
                              {"in_place", to_json(row.in_place)}});
  }
  for (const Figure& figure : figures_) {
    all["figures"].push_back(
        {{"name", figure.name}, {"value", figure.value}, {"unit", figure.unit}});
  }
  const std::string content = all.dump(-1, ' ', false, Json::error_handler_t::replace) + '\n';
  if (direct) {
    const bool written = (std::ofstream(target) << content << std::flush).good();
    error.assign(written ? 0 : errno, std::generic_category());
  } else {
    error = tutti::os::replace_file(target, content);
  }
  if (error) {
    throw std::runtime_error("cannot write " + settings_.output_file + ": " + error.message() +
                             "; give -J a file in a folder that you may write");
  }
  saved_ = Clock::now();
}

}  // namespace bench
