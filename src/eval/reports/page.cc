// A report as one HTML page.
#include <map>
#include <set>

#include "base/json.h"
#include "base/strings.h"
#include "eval/reports/layout.h"

namespace kvsift {
namespace {

constexpr std::string_view kHead = R"(<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>kvsift: quality against memory</title>
<style>
body{font:15px/1.4 sans-serif;margin:2em auto;max-width:960px;padding:0 1em;color:#111;background:#fff}
svg{max-width:100%}
table{border-collapse:collapse;font-size:13px}
th,td{padding:3px 9px;text-align:left;border-bottom:1px solid #ddd}
.wide{overflow-x:auto}
.grid{display:inline-table;margin:0 2em 1.5em 0}
.grid td{text-align:center;border:1px solid #fff}
caption{text-align:left;font-weight:bold}
summary{cursor:pointer}
</style></head><body><h1>Quality against memory</h1>
)";

std::string SummaryTable(const EvalReport& report) {
  std::string html = "<div class='wide'><table>";
  std::string_view tag = "th";
  for (const std::vector<std::string>& line : SummaryCells(report)) {
    html += "<tr>";
    for (const std::string& cell : line) html += Cat('<', tag, '>', EscapeMarkup(cell), "</", tag, '>');
    html += "</tr>\n";
    tag = "td";
  }
  return html + "</table></div>\n";
}

std::string HeatMap(std::span<const EvalRow> cells) {
  std::set<size_t> lengths;
  std::map<double, std::map<size_t, double>> scores;
  for (const EvalRow& cell : cells) {
    lengths.insert(cell.length);
    scores[cell.depth.value_or(0)][cell.length] = cell.score;
  }
  std::string html =
      Cat("<table class='grid'><caption>", EscapeMarkup(cells[0].setup.method + " " + cells[0].setup.size),
          "</caption><tr><th>Depth</th>");
  for (const size_t length : lengths) html += Cat("<th>", length, "</th>");
  for (const auto& [depth, line] : scores) {
    html += Cat("</tr>\n<tr><th>", depth, "%</th>");
    for (const size_t length : lengths) {
      const auto score = line.find(length);
      // From orange to blue, which the colour-blind can tell apart.
      html += score == line.end()
                  ? "<td></td>"
                  : Cat("<td style='background:rgb(", Decimal(250 - 1.2 * score->second, 0), ",180,",
                        Decimal(110 + 1.4 * score->second, 0), ")'>", Decimal(score->second, 0), "</td>");
    }
  }
  return html + "</tr></table>\n";
}

std::string HeatMaps(std::span<const EvalRow> cells) {
  std::string html = cells.empty() ? "" : "<h2>Needles found, by depth and by length in tokens</h2>\n";
  while (!cells.empty()) {
    size_t count = 1;
    while (count < cells.size() && cells[count].setup == cells[0].setup) ++count;
    html += HeatMap(cells.first(count));
    cells = cells.subspan(count);
  }
  return html;
}

std::string SetupTable(const std::string& setup) {
  std::string html = "<h2>Set-up</h2><table>";
  const Json fields = setup.empty() ? Json::object() : Json::parse(setup);
  for (const auto& [name, value] : fields.items())
    html += Cat("<tr><th>", EscapeMarkup(name), "</th><td>", EscapeMarkup(DumpJson(value)), "</td></tr>\n");
  return html + "</table>\n";
}

}  // namespace

std::string DrawPage(const EvalReport& report) {
  std::string html = Cat(kHead, "<p>", report.samples_done, " of ", report.samples,
                         " samples are finished. Memory is what was really held, as a share of llama.cpp's f16 cache. ",
                         "Brackets are 95% intervals. A difference is from the full cache, paired by question. ROUGE-L "
                         "compares the answers with the full cache's.</p>\n",
                         SummaryTable(report), "<h2>Curves</h2>\n");
  const std::vector<TaskColumn> columns = ColumnsOf(report);
  for (const TaskColumn& column : columns) {
    html += Cat(&column == columns.data() ? "<details open>" : "<details>", "<summary>", EscapeMarkup(column.title),
                "</summary>", DrawCurves(column), "</details>\n");
  }
  return html + HeatMaps(report.needle_grid) + SetupTable(report.setup) + "</body></html>\n";
}

}  // namespace kvsift
