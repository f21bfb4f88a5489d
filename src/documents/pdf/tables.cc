#include "documents/pdf/tables.h"

#include <algorithm>

#include "documents/pdf/grid.h"
#include "documents/pdf/regions.h"

namespace kvsift {
namespace {

double FootOf(const CellRow& row) { return std::ranges::max(row, {}, &Cell::foot).foot; }

/// Beside a paragraph, cells that are centred on it, or a cell's second line, belong to its row.
Region WithTallRows(const Region& region) {
  Region rows;
  for (const CellRow& row : region) {
    if (!rows.empty() && row[0].middle() < FootOf(rows.back()) && (row.size() == 1 || rows.back().size() == 1)) {
      rows.back().insert(rows.back().end(), row.begin(), row.end());
    } else {
      rows.push_back(row);
    }
  }
  return rows;
}

/// Prose runs across the columns of a table, and a label, a heading or a cell's second line does not.
bool RunsAcross(const CellRow& row, const CellRow& other) {
  return std::ranges::any_of(row, [&](const Cell& cell) {
    return (cell.is_long() || row.size() == 1) &&
           std::ranges::count_if(other, [&](const Cell& each) { return each.Overlaps(cell); }) > 1;
  });
}

/// How many rows from the first may be a table, or 0.
size_t TableLength(std::span<const CellRow> rows) {
  if (rows[0].size() < 2) return 0;
  size_t last_full = 0;
  size_t length = 0;
  for (size_t index = 1; index < rows.size(); ++index) {
    const Cell& first = rows[index][0];
    const double gap = (first.top - FootOf(rows[index - 1])) / first.height();
    const CellRow& above = rows[last_full];
    if (gap > 3 || RunsAcross(rows[index], above) || RunsAcross(above, rows[index])) break;
    if (rows[index].size() > 1) {
      last_full = index;
      length = index + 1;
      continue;
    }
    // At the end, a lone cell needs the table only to show its column.
    if (length == index && gap < 1.5 && first.left > above[0].right) length = index + 1;
  }
  return last_full > 0 ? length : 0;
}

void AddLine(const CellRow& row, double foot_above, std::string& text) {
  if (row[0].top - foot_above > row[0].height()) text += '\n';
  const bool is_prose = std::ranges::any_of(row, [](const Cell& cell) { return cell.lines > 1; });
  for (const Cell& cell : row) text += cell.text + (is_prose || &cell == &row.back() ? '\n' : ' ');
}

/// Whether it has a table.
bool AddRegion(std::span<const CellRow> rows, std::string& text) {
  bool has_table = false;
  for (size_t index = 0; index < rows.size();) {
    const size_t length = TableLength(rows.subspan(index));
    if (const std::optional<std::string> grid = GridOf(rows.subspan(index, length))) {
      text += '\n' + *grid + '\n';
      has_table = true;
      index += length;
      continue;
    }
    for (const size_t end = index + std::max<size_t>(length, 1); index < end; ++index)
      AddLine(rows[index], index > 0 ? FootOf(rows[index - 1]) : rows[0][0].top, text);
  }
  return has_table;
}

}  // namespace

std::optional<std::string> TextWithTables(const PdfPage& page) {
  std::string text;
  bool has_table = false;
  for (const Region& region : RegionsOf(CellsOf(page.words))) {
    has_table = AddRegion(WithTallRows(region), text) || has_table;
    if (!text.ends_with("\n\n")) text += '\n';
  }
  return has_table ? std::optional(std::move(text)) : std::nullopt;
}

}  // namespace kvsift
