#include "trace/metrics_registry.hpp"

namespace tutti {
namespace {

std::string seconds(std::chrono::nanoseconds length) {
  return core::format("{}", static_cast<double>(length.count()) / 1e9);
}

std::string heading(std::string_view name, std::string_view type, std::string_view help) {
  return core::format("# HELP {} {}\n# TYPE {} {}\n", name, help, name, type);
}

/// Leaves the braces open.
std::string series(std::string_view name, const OperationMetrics& row) {
  return core::format(R"({}{{operation="{}",memory="{}")", name, row.operation, row.memory);
}

}  // namespace

Metrics trace::MetricsRegistry::read() const {
  Metrics metrics{.operations = {}, .group_failures = group_failures, .recoveries = recoveries};
  for (std::size_t row = 0; row < rows_.size(); ++row) {
    for (const Memory memory : {Memory::host, Memory::device}) {
      OperationMetrics own = rows_[row][static_cast<std::size_t>(memory)];
      own.operation = row == batches ? "batch" : "replay";
      if (row < batches) own.operation = core::kind_table[row].name;
      own.memory = memory;
      if (own.succeeded + own.failed != 0) metrics.operations.push_back(own);
    }
  }
  return metrics;
}

std::string Metrics::prometheus() const {
  const std::string works = "tutti_works_total";
  const std::string bytes = "tutti_bytes_total";
  const std::string latency = "tutti_work_duration_seconds";
  std::string out = heading(works, "counter", "Works that have ended.");
  for (const OperationMetrics& row : operations) {
    out += core::format("{},outcome=\"succeeded\"}} {}\n{},outcome=\"failed\"}} {}\n",
                        series(works, row), row.succeeded, series(works, row), row.failed);
  }
  out += heading(bytes, "counter", "The larger buffer of each call that succeeded.");
  for (const OperationMetrics& row : operations)
    out += core::format("{}}} {}\n", series(bytes, row), row.bytes);
  out += heading(latency, "histogram", "From the call to the end of each work that succeeded.");
  for (const OperationMetrics& row : operations) {
    std::uint64_t so_far = 0;
    for (std::size_t i = 0; i < row.buckets; ++i) {
      so_far += row.latencies[i];
      out += core::format("{},le=\"{}\"}} {}\n", series(latency + "_bucket", row),
                          i + 1 < row.buckets ? seconds(row.bound(i)) : "+Inf", so_far);
    }
    out += core::format("{}}} {}\n{}}} {}\n", series(latency + "_sum", row), seconds(row.time),
                        series(latency + "_count", row), row.succeeded);
  }
  const auto add = [&](const char* name, const char* type, const char* help, std::uint64_t value) {
    out += core::format("{}{} {}\n", heading(name, type, help), name, value);
  };
  add("tutti_works_pending", "gauge", "Operations that have not ended.", pending);
  add("tutti_group_failures_total", "counter", "Groups that have failed.", group_failures);
  add("tutti_recoveries_total", "counter", "Groups that recover has made.", recoveries);
  return out;
}

}  // namespace tutti
