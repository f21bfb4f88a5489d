#include "eval/reports/layout.h"

#include <algorithm>
#include <iomanip>
#include <map>

#include "base/strings.h"

namespace kvsift {
namespace {

std::string WithInterval(const EvalRow& row, int decimals) {
  const std::string score = Decimal(row.score, decimals);
  const int coarse = decimals == 1 ? 0 : decimals;
  return row.interval
             ? Cat(score, " (", Decimal(row.interval->low, coarse), "-", Decimal(row.interval->high, coarse), ")")
             : score;
}

}  // namespace

std::string Decimal(double value, int decimals) { return Cat(std::fixed, std::setprecision(decimals), value + 0.0); }

std::string SvgImage(size_t width, size_t height, std::string_view style, std::string_view content) {
  return Cat("<svg xmlns='http://www.w3.org/2000/svg' role='img' width='", width, "' viewBox='0 0 ", width, ' ', height,
             "'>", style, "<rect width='100%' height='100%' fill='white'/>\n", content, "</svg>\n");
}

std::vector<TaskColumn> ColumnsOf(const EvalReport& report) {
  std::vector<TaskColumn> columns;
  std::map<std::tuple<std::string, std::string, size_t>, size_t> places;
  for (const EvalRow& row : report.rows) {
    const auto [place, is_new] = places.try_emplace({row.task, row.metric, row.length}, columns.size());
    if (is_new) columns.push_back({row.length > 0 ? Cat(row.task, " at ", row.length) : row.task, {}});
    columns[place->second].rows.push_back(&row);
  }
  if (!columns.empty() && columns[0].title == "mean" && std::ranges::count_if(columns, &TaskColumn::is_score) == 2)
    columns.erase(columns.begin());
  std::ranges::stable_partition(columns, &TaskColumn::is_score);
  return columns;
}

namespace {

bool HasDrafts(const TaskColumn& column) {
  return std::ranges::any_of(column.rows, [](const EvalRow* row) { return row->drafts.drafted > 0; });
}

std::string OfFullCell(const EvalRow& row) {
  return row.full_score > 0 ? Decimal(100 * row.score / row.full_score, 0) + "%" : "";
}

std::string DifferenceCell(const EvalRow& row) {
  if (!row.difference) return "";
  return Cat(Decimal(row.score - row.full_score, 1), " (", Decimal(row.difference->low, 1), " to ",
             Decimal(row.difference->high, 1), ")");
}

std::string AcceptanceCell(const EvalRow& row) {
  const std::optional<double> share = row.drafts.acceptance();
  return share ? Decimal(100 * *share, 0) + "%" : "";
}

}  // namespace

std::vector<std::vector<std::string>> SummaryCells(const EvalReport& report) {
  const std::vector<TaskColumn> columns = ColumnsOf(report);
  if (columns.empty()) return {};
  const TaskColumn& first = columns[0];
  std::vector<std::vector<std::string>> lines = {{"Method", "Size", "Memory"}};
  for (const EvalRow* row : first.rows) {
    lines.push_back({row->setup.method + (row->saw_question ? " (saw the question)" : ""), row->setup.size,
                     Decimal(100 * row->memory_share, 1) + "%"});
  }
  const auto add = [&](const std::string& title, const TaskColumn& column, const auto& cell) {
    lines[0].push_back(title);
    for (size_t i = 0; i + 1 < lines.size(); ++i)
      lines[i + 1].push_back(i < column.rows.size() ? cell(*column.rows[i]) : "");
  };
  for (const TaskColumn& column : columns) {
    if (!column.is_score()) {
      add(column.title, column, [](const EvalRow& row) { return WithInterval(row, row.task == "kl" ? 4 : 2); });
    } else if (&column != &first) {
      add(column.title, column, [](const EvalRow& row) { return Decimal(row.score, 1); });
    } else {
      add(column.title, column, [](const EvalRow& row) { return WithInterval(row, 1); });
      add("Of full", column, OfFullCell);
      if (column.rows.back()->difference) add("Difference", column, DifferenceCell);
      add("ROUGE-L", column, [](const EvalRow& row) { return Decimal(row.rouge_l.value_or(0), 0); });
      if (HasDrafts(column)) add("Accepted", column, AcceptanceCell);
    }
  }
  if (std::ranges::all_of(first.rows, [](const EvalRow* row) { return row->peak_share.has_value(); }))
    add("Peak", first, [](const EvalRow& row) { return Decimal(100 * row.peak_share.value_or(0), 0) + "%"; });
  return lines;
}

}  // namespace kvsift
