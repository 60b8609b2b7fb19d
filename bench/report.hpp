#pragma once

#include <string>
#include <vector>

#include "results.hpp"
#include "samples.hpp"
#include "settings.hpp"

namespace bench {

/// A run's results, on standard output and in the JSON file. Only rank 0's says anything.
class Report {
 public:
  /// Prints the heading. Throws if the file cannot be written, before any time is spent.
  Report(const Settings& settings, int rank, int ranks, std::string machine);
  Report(const Report&) = delete;
  Report& operator=(const Report&) = delete;
  /// Keeps what a run that has failed had measured.
  ~Report();

  void comment(const std::string& line) const;
  void add(const Row& row);
  void add(const Figure& figure);
  /// The median and the most, under these words.
  void add(const std::string& name, Samples& times, bool in_milliseconds);
  /// Throws with `problem`, unless that is empty. Either way the file is whole first.
  void conclude(const std::string& problem = {});

 private:
  void save(const char* outcome);
  void save_now_and_then();

  const Settings& settings_;
  bool speaks_;
  int ranks_;
  std::string machine_;
  std::vector<Row> rows_;
  std::vector<Figure> figures_;
  Clock::time_point saved_;
  bool concluded_ = false;
};

}  // namespace bench
