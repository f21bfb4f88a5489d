// A page as the pieces that a table could be made of.
#pragma once
#include <span>

#include "documents/pdf/page.h"

namespace kvsift {

/// One phrase, or a whole paragraph, whose `bottom` is then that of its first line.
struct Cell : Phrase {
  size_t block = 0;
  double foot = 0;  // The bottom of its last line.
  bool is_paragraph = false;

  /// As long as a line of prose.
  bool is_long() const { return width() > 11 * height(); }
  bool Overlaps(double from, double to) const { return left < to && from < right; }
};

/// In reading order.
std::vector<Cell> CellsOf(const PdfPage& page);

/// Cells that start on one line, from the left.
using CellRow = std::vector<const Cell*>;

/// From the top.
std::vector<CellRow> RowsOf(std::span<const Cell> cells);

}  // namespace kvsift
