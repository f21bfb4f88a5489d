#include "documents/pdf/grid.h"

#include <algorithm>

namespace kvsift {
namespace {

/// Past this, words are scattered, as on a map.
constexpr size_t kMostColumns = 128;

struct GridColumn {
  double left;
  double right;
  std::vector<std::string> texts = {};  // By row.
  size_t filled = 0;
  size_t long_cells = 0;
  size_t markers = 0;
};

/// Such as a bullet, "3." or "[12]".
bool IsListMarker(const std::string& text) {
  constexpr size_t kLongest = 5;
  const bool is_bullet = text == "•" || text == "◦" || text == "–" || text == "-" || text == "\uF0B7";
  return is_bullet || (text.size() <= kLongest && text.find_last_of(".)]") + 1 == text.size());
}

/// The fullest rows go first, so that a heading over two columns does not make them one.
std::vector<GridColumn> FindColumns(std::span<const CellRow> rows) {
  std::vector<CellRow> fullest(rows.begin(), rows.end());
  std::ranges::stable_sort(fullest, std::greater(), &CellRow::size);
  std::vector<GridColumn> columns;
  for (const CellRow& row : fullest) {
    for (const Cell& cell : row) {
      const auto holds = [&](const GridColumn& column) { return cell.left < column.right && column.left < cell.right; };
      const auto first = std::ranges::find_if(columns, holds);
      if (first == columns.end()) {
        if (columns.size() == kMostColumns) return {};
        columns.push_back({cell.left, cell.right});
      } else if (std::none_of(first + 1, columns.end(), holds)) {
        *first = {std::min(first->left, cell.left), std::max(first->right, cell.right)};
      }
    }
  }
  std::ranges::sort(columns, {}, &GridColumn::left);
  return columns;
}

void FillColumns(std::span<const CellRow> rows, std::vector<GridColumn>& columns) {
  for (GridColumn& column : columns) column.texts.resize(rows.size());
  for (size_t row = 0; row < rows.size(); ++row) {
    for (const Cell& cell : rows[row]) {
      GridColumn& column = *std::find_if(columns.begin(), columns.end() - 1,
                                         [&](const GridColumn& each) { return cell.left < each.right; });
      std::string& text = column.texts[row];
      text += (text.empty() ? "" : " ") + cell.text;
      std::ranges::replace(text, '\n', ' ');
      ++column.filled;
      column.long_cells += cell.is_long() ? 1 : 0;
      // Unless a line of text follows, "(12)" and "-" are figures.
      column.markers += &cell != &rows[row].back() && IsListMarker(cell.text) && (&cell)[1].is_long() ? 1 : 0;
    }
  }
}

/// A heading set to the left does not overlap its figures set to the right.
void JoinHeadings(std::vector<GridColumn>& columns) {
  for (size_t index = 0; index + 1 < columns.size(); ++index) {
    GridColumn& next = columns[index + 1];
    if (columns[index].filled > 1 || columns[index].texts[0].empty() || !next.texts[0].empty()) continue;
    next.texts[0] = columns[index].texts[0];
    columns.erase(columns.begin() + static_cast<ptrdiff_t>(index));
  }
}

bool IsProse(const GridColumn& column) { return 2 * (column.long_cells + column.markers) >= column.filled; }

}  // namespace

std::optional<std::string> GridOf(std::span<const CellRow> rows) {
  std::vector<GridColumn> columns = FindColumns(rows);
  if (columns.size() < 2) return std::nullopt;
  FillColumns(rows, columns);
  if (std::ranges::all_of(columns, IsProse)) return std::nullopt;
  JoinHeadings(columns);
  std::string grid;
  for (size_t row = 0; row < rows.size(); ++row) {
    for (const GridColumn& column : columns) grid += "| " + column.texts[row] + ' ';
    grid += "|\n";
  }
  return grid;
}

}  // namespace kvsift
