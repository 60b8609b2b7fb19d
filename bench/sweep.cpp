// An operation over a range of sizes, and of types, reductions and roots.

#include <algorithm>
#include <bit>
#include <cstdio>
#include <stdexcept>

#include "catalog.hpp"
#include "core/util/text.hpp"
#include "memory_fit.hpp"
#include "threads.hpp"
#include "timing.hpp"

namespace bench {
namespace {

/// In bytes. Equal steps can be too many to list, so those are worked out one by one.
class Sizes {
 public:
  Sizes(const Settings& settings, Kind kind) : settings_(settings) {
    if (kind == Kind::barrier) {
      listed_.push_back(0);
    } else if (settings.factor != 1) {
      listed_.push_back(settings.min_bytes);
      while (settings.max_bytes != 0 && listed_.back() <= settings.max_bytes / settings.factor)
        listed_.push_back(std::max<std::size_t>(listed_.back() * settings.factor, 1));
    }
  }

  [[nodiscard]] std::size_t count() const {
    if (!listed_.empty()) return listed_.size();
    return ((settings_.max_bytes - settings_.min_bytes) / settings_.step_bytes) + 1;
  }
  std::size_t operator[](std::size_t index) const {
    return listed_.empty() ? settings_.min_bytes + (index * settings_.step_bytes) : listed_[index];
  }

 private:
  const Settings& settings_;
  std::vector<std::size_t> listed_;
};

class Sweep {
 public:
  Sweep(BenchContext& stage, const Settings& settings)
      : stage_(stage),
        settings_(settings),
        kind_(kinds().at(settings_.subject)),
        sizes_(settings_, kind_) {
    const int size = stage.world.size();
    if (has_root(kind_) && settings_.root.value_or(0) >= size) {
      throw std::runtime_error(tutti::core::format("--root is {}; give a rank from 0 to {}, or all",
                                                   settings_.root.value_or(0), size - 1));
    }
    for (const auto& [type_name, type] : types()) {
      for (const auto& [op_name, op] : ops()) {
        if (!is_wanted(type_name, type, op_name)) continue;
        for (int root = 0; root < (has_root(kind_) ? size : 1); ++root) {
          if (has_root(kind_) && settings_.root.value_or(root) != root) continue;
          cases_.push_back({{kind_, stage.world.rank(), size, 0, type, op, root},
                            type_name,
                            reduces(kind_) ? op_name : "none"});
        }
      }
    }
  }

  asio::awaitable<void> run() {
    if (settings_.raw) co_await stage_.connect_raw();
    for (std::size_t cycle = 0; settings_.cycles == 0 || cycle < settings_.cycles; ++cycle) {
      for (Case& each : cases_) {
        for (std::size_t i = 0; i < sizes_.count(); ++i) {
          each.operation.resize(sizes_[i]);
          co_await add_row(each);
        }
      }
    }
    conclude();
  }

 private:
  struct Case {
    Operation operation;
    std::string type;
    std::string op;
  };

  // With `all`, it leaves out what the GPU refuses.
  [[nodiscard]] bool is_wanted(const std::string& type_name, tutti::DataType type,
                               const std::string& op_name) const {
    if (settings_.type != "all" && settings_.type != type_name) return false;
    if (!reduces(kind_)) return op_name == "sum";
    if (settings_.op != "all" && settings_.op != op_name) return false;
    const bool refused = settings_.backend == Backend::nccl &&
                         type >= tutti::DataType::float8_e4m3 &&
                         (op_name == "mulsum" || settings_.wide);
    return !refused || (settings_.type != "all" && (settings_.op != "all" || settings_.wide));
  }

  asio::awaitable<void> add_row(const Case& each) {
    const Operation& operation = each.operation;
    Row row{operation.bytes(),
            operation.block,
            each.type,
            each.op,
            has_root(kind_) ? operation.root : -1,
            {},
            {}};
    if (kind_ != Kind::broadcast) row.out_of_place = co_await measure(stage_, operation, false);
    if (kind_ != Kind::sendrecv && kind_ != Kind::barrier)
      row.in_place = co_await measure(stage_, operation, true);
    for (const auto& side : {row.out_of_place, row.in_place}) {
      if (!side) continue;
      wrong_ += side->wrong.value_or(0);
      bandwidths_ += side->bus_bandwidth;
      ++measurements_;
    }
    stage_.report.add(row);
    tell_progress();
  }

  void tell_progress() {
    ++rows_;
    const auto now = Clock::now();
    if (stage_.world.rank() != 0 || microseconds(now - told_) < settings_.progress_seconds * 1e6)
      return;
    told_ = now;
    const std::size_t all_rows = sizes_.count() * cases_.size() * settings_.cycles;
    const std::string total = settings_.cycles == 0 ? "" : tutti::core::format(" of {}", all_rows);
    std::fprintf(
        stderr, "# %s\n",
        tutti::core::format("progress: {}{} rows after {}", rows_, total, now - began_).c_str());
  }

  void conclude() {
    const double mean = bandwidths_ / static_cast<double>(measurements_);
    // nccl-tests allows a tenth less.
    const bool slow = mean < 0.9 * settings_.min_bandwidth.value_or(0);
    std::string verdict = slow ? " FAILED" : " OK";
    if (!settings_.min_bandwidth) verdict.clear();
    Report& report = stage_.report;
    report.comment(tutti::core::format("Out of bounds values : {}{}", wrong_,
                                       wrong_ == 0 ? " OK" : " FAILED"));
    report.comment(
        tutti::core::format("Avg bus bandwidth    : {}{}", std::to_string(mean), verdict));
    report.comment("");
    if (wrong_ != 0) return report.conclude("some results were wrong");
    report.conclude(slow ? "the mean bus bandwidth is below NCCL_TESTS_MIN_BW" : "");
  }

  BenchContext& stage_;
  const Settings& settings_;
  Kind kind_;
  Sizes sizes_;
  std::vector<Case> cases_;
  std::uint64_t wrong_ = 0;
  double bandwidths_ = 0;
  std::size_t measurements_ = 0;
  std::size_t rows_ = 0;
  Clock::time_point began_ = Clock::now();
  Clock::time_point told_ = began_;
};

}  // namespace

int run_sweep(const Settings& settings) {
  const auto body = [](BenchContext& stage) -> asio::awaitable<void> {
    Settings fitted = stage.settings;
    const std::size_t most = co_await largest_size_that_fits(stage);
    if (fitted.max_bytes > most) {
      fitted.max_bytes = std::bit_floor(most);
      fitted.min_bytes = std::min(fitted.min_bytes, fitted.max_bytes);
      stage.report.comment(
          tutti::core::format("--maxbytes is lowered from {} to {}, to fit in memory",
                              stage.settings.max_bytes, fitted.max_bytes));
    }
    Sweep sweep(stage, fitted);
    co_await sweep.run();
  };
  const std::size_t ranks = settings.threads * settings.gpus;
  return ranks == 1 ? run_on_stage(settings, body) : run_on_threads(settings, ranks, body);
}

}  // namespace bench
