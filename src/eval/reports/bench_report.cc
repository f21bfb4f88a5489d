#include <algorithm>
#include <array>
#include <cmath>

#include "base/strings.h"
#include "eval/reports/layout.h"
#include "kvsift/bench.h"
#include "kvsift/bytes.h"

namespace kvsift {
namespace {

constexpr double kChartWidth = 316;
constexpr double kPlotLeft = 46;
constexpr double kPlotRight = 296;
constexpr double kPlotTop = 34;
constexpr double kPlotBottom = 214;
constexpr double kLegendTop = 266;
constexpr size_t kLegendLines = 4;
constexpr size_t kTicks = 4;

/// Okabe and Ito's colours, which stay apart for colour-blind readers: stock's, and then kvsift's.
constexpr std::array kStockColours = {"#000000", "#999999", "#e69f00", "#d55e00"};
constexpr std::array kSiftedColours = {"#0072b2", "#009e73"};

struct ChartLine {
  std::string stroke;
  std::vector<const BenchRow*> rows = {};
};

struct Measure {
  const char* title;
  double (*of)(const BenchRow&);
};

constexpr std::array<Measure, 3> kMeasures = {{
    {"Decode, tokens/s", [](const BenchRow& row) { return row.decode_per_second; }},
    {"Peak resident memory, MiB",
     [](const BenchRow& row) { return static_cast<double>(row.peak_resident_bytes) / 0x1p20; }},
    {"Prefill, tokens/s", [](const BenchRow& row) { return row.prefill_per_second; }},
}};

std::vector<ChartLine> SeriesOf(const BenchReport& report) {
  std::vector<ChartLine> all;
  size_t stock = 0;
  for (const BenchRow& row : report.rows) {
    auto series = std::ranges::find(all, row.name, [](const ChartLine& one) { return one.rows[0]->name; });
    if (series == all.end()) {
      const char* colour = row.is_stock ? kStockColours[stock++ % kStockColours.size()]
                                        : kSiftedColours[(all.size() - stock) % kSiftedColours.size()];
      series =
          all.insert(all.end(), {Cat("stroke='", colour, "' fill='", colour, row.is_stock ? "' class='stock'" : "'")});
    }
    series->rows.insert(std::ranges::upper_bound(series->rows, row.depth, {}, &BenchRow::depth), &row);
  }
  return all;
}

/// The least round step of which kTicks cover `highest`.
double TickStep(double highest) {
  const double least = std::max(highest, 1e-3) / kTicks;
  const double unit = std::pow(10, std::floor(std::log10(least)));
  for (const double factor : {1.0, 1.5, 2.0, 2.5, 3.0, 4.0, 5.0, 7.5}) {
    if (factor * unit >= least) return factor * unit;
  }
  return 10 * unit;
}

std::string Panel(const BenchReport& report, std::span<const ChartLine> all, const Measure& measure) {
  size_t deepest = 1;
  double highest = 0;
  for (const BenchRow& row : report.rows) {
    deepest = std::max(deepest, row.depth);
    highest = std::max(highest, measure.of(row));
  }
  const double step = TickStep(highest);
  const auto x = [&](size_t depth) {
    return Decimal(std::lerp(kPlotLeft, kPlotRight, static_cast<double>(depth) / static_cast<double>(deepest)), 1);
  };
  const auto y = [&](double value) { return Decimal(std::lerp(kPlotBottom, kPlotTop, value / (kTicks * step)), 1); };
  std::string svg = Cat("<text class='name' x='", kPlotLeft, "' y='20'>", measure.title, "</text><text class='mid' x='",
                        x(deepest / 2), "' y='", kPlotBottom + 30, "'>Depth, tokens</text>");
  for (size_t tick = 0; tick <= kTicks; ++tick) {
    const double value = static_cast<double>(tick) * step;
    svg += Cat("<path class='grid' d='M", kPlotLeft, ' ', y(value), 'H', kPlotRight, "'/><text class='end' dy='4' x='",
               kPlotLeft - 5, "' y='", y(value), "'>", value, "</text><text class='mid' x='",
               x(deepest * tick / kTicks), "' y='", kPlotBottom + 15, "'>", deepest * tick / kTicks, "</text>");
  }
  for (const ChartLine& series : all) {
    svg += Cat("\n<g ", series.stroke, "><polyline points='");
    for (const BenchRow* row : series.rows) svg += Cat(x(row->depth), ',', y(measure.of(*row)), ' ');
    svg += "'/>";
    for (const BenchRow* row : series.rows)
      svg += Cat("<circle r='2' cx='", x(row->depth), "' cy='", y(measure.of(*row)), "'/>");
    svg += "</g>";
  }
  return svg;
}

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

std::string BenchReport::Chart() const {
  const std::vector<ChartLine> all = SeriesOf(*this);
  std::string svg;
  // After a fill, the few tokens read are charged with the cut of the whole cache, so prefill is not drawn.
  const size_t panels = kMeasures.size() - (filled_but ? 1 : 0);
  for (size_t i = 0; i < panels; ++i) {
    svg += Cat("<g transform='translate(", kChartWidth * static_cast<double>(i), ")'>", Panel(*this, all, kMeasures[i]),
               "</g>\n");
  }
  for (size_t i = 0; i < all.size(); ++i) {
    const size_t column = i / kLegendLines;
    svg +=
        Cat("<g transform='translate(", kPlotLeft + kChartWidth * static_cast<double>(column), ' ',
            kLegendTop + 16 * static_cast<double>(i % kLegendLines), ")'><g ", all[i].stroke,
            "><polyline points='0,-4 22,-4'/></g><text x='28'>", EscapeMarkup(all[i].rows[0]->name), "</text></g>\n");
  }
  if (filled_but)
    svg += Cat("<text x='", kPlotLeft, "' y='", kLegendTop + 70,
               "'>The caches were filled with made-up entries.</text>\n");
  return SvgImage(static_cast<size_t>(kChartWidth) * panels, static_cast<size_t>(kLegendTop) + 80,
                  "<style>text{font:11px sans-serif;fill:#444}.name{font-weight:bold;fill:#111}.end{text-anchor:end}"
                  ".mid{text-anchor:middle}.grid{stroke:#ddd}polyline{fill:none;stroke-width:2}"
                  ".stock polyline{stroke-width:1.5;stroke-dasharray:4 3}</style>",
                  svg);
}

}  // namespace kvsift
