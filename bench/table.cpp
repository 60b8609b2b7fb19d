#include "table.hpp"

#include <array>
#include <cstdio>
#include <ctime>
#include <vector>

#include "core/util/text.hpp"

namespace bench {
namespace {

struct Cell {
  const char* name;
  const char* unit;
  int width;
  std::optional<double> value;
  int decimals = 2;
};

/// Without a measurement, the cells have no values.
std::vector<Cell> cells_of(const Settings& settings, const std::optional<Measurement>& found) {
  const Measurement m = found.value_or(Measurement{});
  const Spread s = m.spread.value_or(Spread{});
  const double own = settings.cpu_time ? m.cpu_time : m.time;
  const std::optional<double> raw = settings.cpu_time ? m.raw_cpu_time : m.raw_time;
  std::vector<Cell> cells{{settings.cpu_time ? "cputime" : "time", "(us)", 7, own},
                          {"algbw", "(GB/s)", 6, m.algorithm_bandwidth},
                          {"busbw", "(GB/s)", 6, m.bus_bandwidth},
                          {"#wrong", "", 6, m.wrong, 0}};
  if (settings.per_iteration) {
    cells.insert(cells.end(), {{"i_min", "(us)", 7, s.least},
                               {"i_max", "(us)", 7, s.most},
                               {"i_p99", "(us)", 7, s.p99},
                               {"i_cv%", "(%)", 7, s.variation}});
  }
  if (settings.raw) {
    cells.push_back({"raw", "(us)", 7, raw});
    cells.push_back({"ratio", "", 6, raw ? std::optional(own / *raw) : std::nullopt, 3});
  }
  for (Cell& cell : cells) {
    if (!found) cell.value.reset();
  }
  return cells;
}

void print(const Cell& cell) {
  if (!cell.value) return void(std::printf("  %*s", cell.width, "N/A"));
  int decimals = cell.decimals;
  while (decimals > 0 &&
         std::ssize(tutti::core::format("{:.{}f}", *cell.value, decimals)) > cell.width)
    --decimals;
  std::printf("  %*.*f", cell.width, decimals, *cell.value);
}

}  // namespace

void print_table_heading(const Settings& settings) {
  const std::vector<Cell> cells = cells_of(settings, {});
  int width = 0;
  for (const Cell& cell : cells) width += cell.width + 2;
  std::printf("#\n# %50s%*s%*s\n", "", (width / 2) + 6, "out-of-place", width - 2, "in-place");
  const auto line = [&](const std::array<const char*, 6>& words, const char* Cell::* word) {
    std::printf("# %10s  %12s  %8s  %6s  %6s", words[0], words[1], words[2], words[3], words[4]);
    for (int side = 0; side < 2; ++side) {
      for (const Cell& cell : cells) std::printf("  %*s", cell.width, cell.*word);
    }
    std::printf("%s\n", settings.timestamps ? words[5] : "");
  };
  line({"size", "count", "type", "redop", "root", "            timestamp"}, &Cell::name);
  line({"(B)", "(elements)", "", "", "", ""}, &Cell::unit);
}

void print_table_row(const Settings& settings, const Row& row) {
  std::printf("%12zu  %12zu  %8s  %6s  %6d", row.size, row.count, row.type.c_str(), row.op.c_str(),
              row.root);
  for (const auto* side : {&row.out_of_place, &row.in_place}) {
    for (const Cell& cell : cells_of(settings, *side)) print(cell);
  }
  std::array<char, 32> stamp{};
  if (settings.timestamps) {
    const std::time_t now = std::time(nullptr);
    std::tm parts{};
    std::strftime(stamp.data(), stamp.size(), "  %F %T", ::localtime_r(&now, &parts));
  }
  std::printf("%s\n", stamp.data());
}

}  // namespace bench
