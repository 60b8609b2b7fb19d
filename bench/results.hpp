#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace bench {

/// Of single iterations, each as long as on its slowest rank. In microseconds.
struct Spread {
  double least = 0;
  double median = 0;
  double p90 = 0;
  double p99 = 0;
  double most = 0;
  double variation = 0;  ///< The standard deviation, in percent of the mean.
};

/// One size, in place or out of place. Times are in microseconds for an operation.
struct Measurement {
  double time = 0;
  double cpu_time = 0;
  double algorithm_bandwidth = 0;  ///< GB/s.
  double bus_bandwidth = 0;
  std::optional<std::uint64_t> wrong;
  std::optional<Spread> spread;
  std::optional<double> raw_time;
  std::optional<double> raw_cpu_time;
};

struct Row {
  std::size_t size = 0;
  std::size_t count = 0;
  std::string type;
  std::string op;  ///< "none" if it does not reduce.
  int root = -1;
  // A broadcast is only in place, and sendrecv and barrier never are.
  std::optional<Measurement> out_of_place;
  std::optional<Measurement> in_place;
};

/// A result of a subject that is no sweep.
struct Figure {
  std::string name;
  double value = 0;
  std::string unit;
};

}  // namespace bench
