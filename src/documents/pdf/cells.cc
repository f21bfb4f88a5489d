#include "documents/pdf/cells.h"

#include <utf8proc.h>

#include <algorithm>
#include <cmath>

namespace kvsift {
namespace {

bool StartsInLowerCase(const std::string& text) {
  utf8proc_int32_t letter = 0;
  return utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.c_str()), -1, &letter) > 0 &&
         utf8proc_islower(letter) != 0;
}

Cell Joined(const PdfBlock& block, size_t index) {
  Cell whole{block[0][0], index, block.back()[0].bottom, true};
  whole.text.clear();
  for (const PdfLine& line : block) {
    Phrase joined = line[0];
    for (const Phrase& phrase : std::span(line).subspan(1)) joined.Append(phrase);
    whole.left = std::min(whole.left, joined.left);
    whole.right = std::max(whole.right, joined.right);
    // As pdftotext mends a word that a line's end has split.
    if (whole.text.ends_with('-')) {
      whole.text.pop_back();
    } else if (!whole.text.empty()) {
      whole.text += '\n';
    }
    whole.text += joined.text;
  }
  return whole;
}

/// poppler also makes a block of a table's column. In a paragraph, most lines are full, and run on into the next.
bool Flows(const PdfBlock& block, const Cell& whole) {
  if (block.size() < 2 || !whole.is_long()) return false;
  size_t running_on = 0;
  for (size_t line = 0; line + 1 < block.size(); ++line) {
    const double slack = whole.right - block[line].back().right;
    const bool is_justified = block.size() > 2 && slack < whole.height() / 10;
    const bool goes_on = slack < whole.width() / 3 && StartsInLowerCase(block[line + 1][0].text);
    if (block[line].size() == 1 && (is_justified || goes_on)) ++running_on;
  }
  return 2 * running_on >= block.size() - 1;
}

}  // namespace

std::vector<Cell> CellsOf(const PdfPage& page) {
  std::vector<Cell> cells;
  for (size_t index = 0; index < page.blocks.size(); ++index) {
    const PdfBlock& block = page.blocks[index];
    if (Cell whole = Joined(block, index); Flows(block, whole)) {
      cells.push_back(std::move(whole));
      continue;
    }
    for (const PdfLine& line : block) {
      for (const Phrase& phrase : line) cells.push_back({phrase, index, phrase.bottom});
    }
  }
  return cells;
}

std::vector<CellRow> RowsOf(std::span<const Cell> cells) {
  CellRow all;
  for (const Cell& cell : cells) all.push_back(&cell);
  std::ranges::stable_sort(all, {}, &Cell::middle);
  std::vector<CellRow> rows;
  for (const Cell* cell : all) {
    const Cell* first = rows.empty() ? nullptr : rows.back()[0];
    if (first == nullptr || cell->middle() - first->middle() > 0.4 * std::min(cell->height(), first->height()))
      rows.emplace_back();
    rows.back().push_back(cell);
  }
  for (CellRow& row : rows) std::ranges::stable_sort(row, {}, &Cell::left);
  return rows;
}

}  // namespace kvsift
