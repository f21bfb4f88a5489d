#include <algorithm>
#include <cmath>

#include "base/arithmetic.h"
#include "base/strings.h"
#include "eval/reports/layout.h"

namespace kvsift {
namespace {

constexpr size_t kColumns = 5;
constexpr size_t kPanelWidth = 190;
constexpr size_t kPanelHeight = 140;
constexpr size_t kHeading = 44;
constexpr size_t kLongestTitle = 30;
constexpr double kLeft = 36;
constexpr double kRight = 180;
constexpr double kTop = 22;
constexpr double kBottom = 116;

constexpr std::string_view kStyle =
    "<style>text{font:10px "
    "sans-serif;fill:#444}.name{font-weight:bold;fill:#111}.end{text-anchor:end}.mid{text-anchor:middle}"
    ".frame{fill:none;stroke:#ccc}.full{stroke:#888;stroke-dasharray:3 "
    "3}.curve{fill:none;stroke:#1463b8;stroke-width:1.5}"
    ".point{fill:#1463b8;stroke:#1463b8}.stock{fill:#d9730d}</style>";

using Series = std::vector<const EvalRow*>;

class Axes {
 public:
  explicit Axes(const TaskColumn& column)
      : highest_(column.is_score() ? 100 : 1e-9), decimals_(column.is_score() ? 0 : 2) {
    for (const EvalRow* row : column.rows) {
      highest_ = std::max(highest_, column.is_score() ? 0 : 1.1 * row->score);
      widest_ = std::max(widest_, row->memory_share);
    }
  }

  std::string X(double share) const { return Decimal(std::lerp(kLeft, kRight, share / widest_), 1); }
  std::string Y(double score) const {
    return Decimal(std::lerp(kBottom, kTop, std::clamp(score / highest_, 0.0, 1.0)), 1);
  }

  std::string Frame(double full_score) const {
    std::string svg = Cat("<path class='frame' d='M", kLeft, ' ', kTop, 'V', kBottom, 'H', kRight,
                          "'/><path class='full' d='M", kLeft, ' ', Y(full_score), 'H', kRight, "'/>");
    for (const double part : {0.0, 0.5, 1.0}) {
      svg += Cat("<text class='mid' x='", X(part), "' y='", kBottom + 12, "'>", 100 * part,
                 "%</text><text class='end' dy='3' x='", kLeft - 4, "' y='", Y(part * highest_), "'>",
                 Decimal(part * highest_, decimals_), "</text>");
    }
    return svg;
  }

  std::string Mark(const EvalRow& row, std::string_view kind) const {
    const std::string bar =
        row.interval && kind == "point"
            ? Cat("<path d='M", X(row.memory_share), ' ', Y(row.interval->low), 'V', Y(row.interval->high), "'/>")
            : "";
    return Cat("<g class='", kind, "'><title>", EscapeMarkup(row.setup.method + " " + row.setup.size), ": ",
               Decimal(row.score, decimals_ + 1), "</title>", bar, "<circle r='2.5' cx='", X(row.memory_share),
               "' cy='", Y(row.score), "'/></g>");
  }

 private:
  double highest_;
  double widest_ = 1;
  int decimals_;
};

std::string Panel(const Axes& axes, Series series, const EvalRow& full, const Series& baselines) {
  const std::string& name = series[0]->setup.method;
  const std::string title =
      name.size() <= kLongestTitle ? name : name.substr(0, ValidUtf8Prefix(name.substr(0, kLongestTitle - 2))) + "…";
  std::string svg = Cat("<text class='name' x='8' y='12'>", EscapeMarkup(title), "</text>", axes.Frame(full.score));
  for (const EvalRow* row : baselines) svg += axes.Mark(*row, "stock");
  for (const EvalRow* row : series) svg += axes.Mark(*row, "point");
  series.push_back(&full);
  std::ranges::stable_sort(series, {}, &EvalRow::memory_share);
  svg += "<polyline class='curve' points='";
  for (const EvalRow* row : series) svg += Cat(axes.X(row->memory_share), ',', axes.Y(row->score), ' ');
  return svg + "'/>";
}

}  // namespace

std::string DrawCurves(const TaskColumn& column) {
  Series baselines;
  std::vector<Series> methods;
  for (const EvalRow* row : std::span(column.rows).subspan(1)) {
    if (row->setup.method.starts_with("stock ")) {
      baselines.push_back(row);
      continue;
    }
    if (methods.empty() || methods.back()[0]->setup.method != row->setup.method) methods.emplace_back();
    methods.back().push_back(row);
  }
  if (methods.empty()) methods.push_back({column.rows[0]});
  const Axes axes(column);
  std::string svg = Cat("<text class='name' x='8' y='16'>", EscapeMarkup(column.title),
                        column.is_score() ? " (higher is better)" : " (lower is better)",
                        ", against memory as a share of llama.cpp's f16 cache</text><text x='8' y='31'>Blue: the "
                        "method, with 95% intervals. Dashed: the full cache.",
                        baselines.empty() ? "" : " Orange: stock llama.cpp with q4_0 and q8_0 caches.", "</text>\n");
  for (size_t i = 0; i < methods.size(); ++i) {
    svg += Cat("<g transform='translate(", i % kColumns * kPanelWidth, ' ', kHeading + i / kColumns * kPanelHeight,
               ")'>", Panel(axes, methods[i], *column.rows[0], baselines), "</g>\n");
  }
  return SvgImage(kColumns * kPanelWidth, kHeading + DivideUp(methods.size(), kColumns) * kPanelHeight, kStyle, svg);
}

}  // namespace kvsift
