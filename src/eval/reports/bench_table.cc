// BenchReport::Table.
#include "base/strings.h"
#include "eval/reports/layout.h"
#include "kvsift/bench.h"
#include "kvsift/bytes.h"

namespace kvsift {
namespace {

using Cells = std::vector<std::vector<std::string>>;

std::string Speed(double per_second, std::optional<double> speedup) {
  return Decimal(per_second, 1) + (speedup ? Cat(" (", Decimal(*speedup, 2), "x)") : "");
}

std::string Share(double rate, double limit) {
  return Cat(Decimal(rate / 1e9, 1), " (", Decimal(100 * rate / limit, 0), "%)");
}

Cells ModelCells(const BenchReport& report) {
  Cells cells = {
      {"Engine", "Depth", "Prefill tokens/s", "Decode tokens/s", "Step p99 / median", "Cache", "Peak resident"}};
  if (report.sequences > 1) cells[0].push_back(Cat(report.sequences, " at once, tokens/s (to one)"));
  for (const BenchRow& row : report.rows) {
    cells.push_back({row.name, Cat(row.depth), Speed(row.prefill_per_second, row.prefill_speedup),
                     Speed(row.decode_per_second, row.decode_speedup),
                     Decimal(row.slow_step_seconds / row.median_step_seconds, 2), FormatBytes(row.cache_bytes),
                     FormatBytes(row.peak_resident_bytes)});
    if (row.together_per_second)
      cells.back().push_back(Speed(*row.together_per_second, *row.together_per_second / row.decode_per_second));
    cells.back().resize(cells[0].size());
  }
  return cells;
}

Cells KernelCells(const BenchReport& report) {
  Cells cells = {{"Attention alone", "Speed to f16",
                  Cat("GB/s (of ", Decimal(report.memory_bytes_per_second / 1e9, 1), ")"),
                  Cat("GFLOP/s (of ", Decimal(report.peak_operations_per_second / 1e9, 1), ")")}};
  for (const KernelRow& row : report.kernels) {
    cells.push_back({row.name, Decimal(row.speedup, 2) + "x",
                     Share(row.bytes_per_second, report.memory_bytes_per_second),
                     Share(row.operations_per_second, report.peak_operations_per_second)});
  }
  return cells;
}

}  // namespace

std::string BenchReport::Table() const {
  std::string text = MarkdownTable(ModelCells(*this));
  if (filled_but)
    text += Cat("\nThe caches were filled with made-up entries; prefill is of the last ", *filled_but,
                " tokens at each depth, with any cut.\n");
  return kernels.empty() ? text : Cat(text, "\n", MarkdownTable(KernelCells(*this)));
}

}  // namespace kvsift
