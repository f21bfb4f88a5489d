#include <algorithm>

#include "base/json.h"
#include "base/strings.h"
#include "eval/reports/layout.h"

namespace kvsift {
namespace {

Json RowJson(const EvalRow& row) {
  return {{"method", row.setup.method},
          {"size", row.setup.size},
          {"task", row.task},
          {"metric", row.metric},
          {"length", row.length},
          {"depth", OrNull(row.depth)},
          {"contexts", row.contexts},
          {"questions", row.questions},
          {"score", row.score},
          {"low", row.interval ? Json(row.interval->low) : Json()},
          {"high", row.interval ? Json(row.interval->high) : Json()},
          {"full_score", row.full_score},
          {"rouge_l", OrNull(row.rouge_l)},
          {"tokens", row.tokens},
          {"bytes", row.bytes},
          {"memory_share", row.memory_share},
          {"removed", row.removed},
          {"chunk", row.chunk},
          {"saw_question", row.saw_question},
          {"truncated", row.truncated},
          {"acceptance", OrNull(row.drafts.acceptance())},
          {"peak_share", OrNull(row.peak_share)},
          {"difference_low", row.difference ? Json(row.difference->low) : Json()},
          {"difference_high", row.difference ? Json(row.difference->high) : Json()},
          {"needs_document", OrNull(row.needs_document)}};
}

Json RowsJson(const std::vector<EvalRow>& rows) {
  Json list = Json::array();
  for (const EvalRow& row : rows) {
    list.push_back(RowJson(row));
    for (const char* name : {"acceptance", "peak_share", "difference_low", "difference_high", "needs_document"}) {
      if (list.back()[name].is_null()) list.back().erase(name);
    }
  }
  return list;
}

std::string CsvCell(const Json& value) {
  if (!value.is_string()) return value.is_null() ? "" : value.dump();
  const auto& text = value.get_ref<const std::string&>();
  // A spreadsheet would run text that starts like a formula.
  std::string cell = text.find_first_of("=+-@\t\r") == 0 ? "\"'" : "\"";
  for (const char letter : text) cell.append(letter == '"' ? 2 : 1, letter);
  return cell + "\"";
}

std::string TableCell(std::string_view text) {
  std::string cell;
  for (const char letter : text)
    cell += letter == '|' ? "\\|" : std::string(1, static_cast<unsigned char>(letter) < ' ' ? ' ' : letter);
  return cell;
}

}  // namespace

std::string MarkdownTable(std::vector<std::vector<std::string>> lines) {
  constexpr size_t kWidestPadding = 56;
  if (lines.empty()) return "";
  std::vector<size_t> widths(lines[0].size());
  for (std::vector<std::string>& line : lines) {
    for (size_t i = 0; i < line.size(); ++i) {
      line[i] = TableCell(line[i]);
      widths[i] = std::max(widths[i], std::min(line[i].size(), kWidestPadding));
    }
  }
  lines.emplace(lines.begin() + 1, widths.size());
  std::string table;
  for (size_t number = 0; number < lines.size(); ++number) {
    std::vector<std::string>& line = lines[number];
    for (size_t i = 0; i < line.size(); ++i)
      line[i].resize(std::max(line[i].size(), widths[i]), number == 1 ? '-' : ' ');
    table += "| " + Join(line, " | ") + " |\n";
  }
  return table;
}

std::string EvalReport::Table() const { return MarkdownTable(SummaryCells(*this)); }

std::string EvalReport::Html() const { return DrawPage(*this); }

std::string EvalReport::Curves() const {
  const std::vector<TaskColumn> columns = ColumnsOf(*this);
  return columns.empty() ? SvgImage(200, 24, "", "<text x='8' y='16'>No sample is finished.</text>")
                         : DrawCurves(columns[0]);
}

std::string EvalReport::Json() const {
  return DumpJson({{"setup", setup.empty() ? kvsift::Json() : kvsift::Json::parse(setup)},
                   {"samples_done", samples_done},
                   {"samples", samples},
                   {"rows", RowsJson(rows)},
                   {"needle_grid", RowsJson(needle_grid)}}) +
         "\n";
}

std::string EvalReport::Csv() const {
  const kvsift::Json fields = RowJson({});
  std::vector<std::string> cells;
  for (const auto& [name, value] : fields.items()) cells.push_back(name);
  std::string csv = Join(cells, ",") + "\r\n";
  for (const std::vector<EvalRow>* list : {&rows, &needle_grid}) {
    for (const EvalRow& row : *list) {
      std::ranges::transform(RowJson(row), cells.begin(), CsvCell);
      csv += Join(cells, ",") + "\r\n";
    }
  }
  return csv;
}

}  // namespace kvsift
