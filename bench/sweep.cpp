// An operation over a range of sizes, and of types, reductions and roots.

#include <cstdio>
#include <stdexcept>

#include "catalog.hpp"
#include "core/text.hpp"
#include "timing.hpp"

namespace bench {
namespace {

using tutti::core::text;

class Sweep {
 public:
  explicit Sweep(Stage& stage)
      : stage_(stage), settings_(stage.settings), kind_(kinds().at(settings_.subject)) {
    const int size = stage.world.size();
    if (has_root(kind_) && settings_.root.value_or(0) >= size) {
      throw std::runtime_error(text("--root is ", settings_.root.value_or(0),
                                    "; give a rank from 0 to ", size - 1, ", or all"));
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
        for (std::size_t bytes = settings_.min_bytes; bytes <= settings_.max_bytes;
             bytes = after(bytes)) {
          each.operation.resize(bytes);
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

  [[nodiscard]] std::size_t after(std::size_t bytes) const {
    if (kind_ == Kind::barrier) return SIZE_MAX;
    if (settings_.factor == 1) return bytes + settings_.step_bytes;
    return bytes > settings_.max_bytes / settings_.factor
               ? SIZE_MAX
               : std::max<std::size_t>(bytes * settings_.factor, 1);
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

  [[nodiscard]] std::size_t count_rows() const {
    std::size_t sizes = 0;
    if (settings_.factor == 1 && kind_ != Kind::barrier) {
      sizes = ((settings_.max_bytes - settings_.min_bytes) / settings_.step_bytes) + 1;
    } else {
      for (std::size_t bytes = settings_.min_bytes; bytes <= settings_.max_bytes;
           bytes = after(bytes))
        ++sizes;
    }
    return sizes * cases_.size() * settings_.cycles;
  }

  void tell_progress() {
    ++rows_;
    const auto now = Clock::now();
    if (stage_.world.rank() != 0 || microseconds(now - told_) < settings_.progress_seconds * 1e6)
      return;
    told_ = now;
    const std::string total = settings_.cycles == 0 ? "" : text(" of ", count_rows());
    std::fprintf(stderr, "# %s\n",
                 text("progress: ", rows_, total, " rows after ", now - began_).c_str());
  }

  void conclude() {
    const double mean = bandwidths_ / static_cast<double>(measurements_);
    // nccl-tests allows a tenth less.
    const bool slow = mean < 0.9 * settings_.least_bandwidth.value_or(0);
    std::string verdict = slow ? " FAILED" : " OK";
    if (!settings_.least_bandwidth) verdict.clear();
    Report& report = stage_.report;
    report.comment(text("Out of bounds values : ", wrong_, wrong_ == 0 ? " OK" : " FAILED"));
    report.comment(text("Avg bus bandwidth    : ", std::to_string(mean), verdict));
    report.comment("");
    if (wrong_ != 0) return report.conclude("some results were wrong");
    report.conclude(slow ? "the mean bus bandwidth is below NCCL_TESTS_MIN_BW" : "");
  }

  Stage& stage_;
  const Settings& settings_;
  Kind kind_;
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
  return run_on_stage(settings, [](Stage& stage) -> asio::awaitable<void> {
    Sweep sweep(stage);
    co_await sweep.run();
  });
}

}  // namespace bench
