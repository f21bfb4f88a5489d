#include "documents/pdf/tables.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "documents/pdf/grid.h"

namespace kvsift {
namespace {

/// In heights of a line.
constexpr double kWidestRowGap = 2.5;

size_t PhrasesIn(const CellRow& row) { return row.size() - std::ranges::count_if(row, &Cell::is_paragraph); }

/// A paragraph is a table's cell if a phrase starts beside it, and no further row does until it ends.
bool FitsItsRow(const Cell& paragraph, std::span<const CellRow> from_its_row) {
  for (const CellRow& row : from_its_row.subspan(1)) {
    if (row[0]->middle() > paragraph.foot) break;
    if (PhrasesIn(row) > 1) return false;
  }
  return PhrasesIn(from_its_row[0]) > 0;
}

/// The paragraphs that are no table's cells. One may fit by chance, beside a table in the page's other column, so it
/// takes another cell straight above or below it, in a row of its own.
std::set<const Cell*> RunningProse(std::span<const CellRow> rows) {
  std::multimap<double, const Cell*> fitting;  // By left edge.
  std::set<const Cell*> prose;
  for (size_t index = 0; index < rows.size(); ++index) {
    for (const Cell* cell : rows[index]) {
      if (cell->is_paragraph) prose.insert(cell);
      if (cell->is_paragraph ? FitsItsRow(*cell, rows.subspan(index)) : rows[index].size() > 1)
        fitting.emplace(std::round(cell->left), cell);
    }
  }
  for (auto upper = fitting.begin(); upper != fitting.end(); ++upper) {
    const auto lower = std::next(upper);
    if (lower != fitting.end() && lower->first == upper->first &&
        lower->second->top - upper->second->foot < kWidestRowGap * upper->second->height()) {
      prose.erase(upper->second);
      prose.erase(lower->second);
    }
  }
  return prose;
}

/// Gathers rows, from the top of the page, into runs that may be tables.
class RowRuns {
 public:
  void Add(const CellRow& row) {
    if (row.empty()) return;
    if (!open_.empty() && row[0]->top - foot_ > kWidestRowGap * row[0]->height()) Close();
    if (row.size() == 1 && !open_.empty()) {
      if (!row[0]->Overlaps(left_, right_)) return;
      // A caption or a sentence runs across the columns, and a label or a cell's second line does not.
      const auto is_under = [&](const Cell* cell) { return row[0]->Overlaps(cell->left, cell->right); };
      if (std::ranges::count_if(last_full_, is_under) > 1) Close();
    }
    if (row.size() == 1 && open_.empty()) return;
    if (open_.empty()) left_ = right_ = row[0]->left;
    open_.push_back(row);
    if (row.size() > 1) last_full_ = row;
    for (const Cell* cell : row) {
      left_ = std::min(left_, cell->left);
      right_ = std::max(right_, cell->right);
      foot_ = std::max(foot_, cell->foot);
    }
  }

  void Interrupt(const Cell& prose) {
    if (prose.Overlaps(left_, right_)) Close();
  }

  std::vector<std::vector<CellRow>> Finish() {
    Close();
    return std::move(runs_);
  }

 private:
  void Close() {
    std::set<size_t> blocks;
    size_t end = 0;
    size_t full_rows = 0;
    for (size_t index = 0; index < open_.size(); ++index) {
      const CellRow& row = open_[index];
      // A lone cell at the end belongs to the table only if it goes on from one of its cells.
      if (row.size() == 1 && (end < index || !blocks.contains(row[0]->block))) continue;
      for (const Cell* cell : row) blocks.insert(cell->block);
      full_rows += row.size() > 1 ? 1 : 0;
      end = index + 1;
    }
    open_.resize(end);
    if (full_rows > 1) runs_.push_back(open_);
    open_.clear();
    foot_ = -HUGE_VAL;
  }

  std::vector<std::vector<CellRow>> runs_;
  std::vector<CellRow> open_;
  CellRow last_full_;
  double left_ = 0;
  double right_ = 0;
  double foot_ = -HUGE_VAL;
};

std::vector<std::vector<CellRow>> FindRuns(std::span<const Cell> cells) {
  std::vector<CellRow> rows = RowsOf(cells);
  const std::set<const Cell*> prose = RunningProse(rows);
  RowRuns runs;
  for (CellRow& row : rows) {
    for (const Cell* cell : row) {
      if (prose.contains(cell)) runs.Interrupt(*cell);
    }
    std::erase_if(row, [&](const Cell* cell) { return prose.contains(cell); });
    runs.Add(row);
  }
  return runs.Finish();
}

}  // namespace

std::optional<std::string> TextWithTables(const PdfPage& page) {
  const std::vector<Cell> cells = CellsOf(page);
  std::map<const Cell*, std::string> replaced;  // A table stands where its first cell did.
  for (const std::vector<CellRow>& rows : FindRuns(cells)) {
    std::optional<std::string> grid = GridOf(rows);
    if (!grid) continue;
    for (const CellRow& row : rows) {
      for (const Cell* cell : row) replaced[cell];
    }
    replaced[rows[0][0]] = std::move(*grid);
  }
  if (replaced.empty()) return std::nullopt;
  std::string text;
  const Cell* last = nullptr;  // Of running text.
  for (const Cell& cell : cells) {
    const auto table = replaced.find(&cell);
    if (table != replaced.end() && table->second.empty()) continue;
    if (table != replaced.end()) {
      text += (last != nullptr ? "\n\n" : "\n") + table->second;
      last = nullptr;
      continue;
    }
    const bool is_same_block = last != nullptr && last->block == cell.block;
    text += is_same_block && cell.middle() < last->bottom ? " " : "\n";
    if (last != nullptr && !is_same_block) text += '\n';
    text += cell.text;
    last = &cell;
  }
  return text;
}

}  // namespace kvsift
