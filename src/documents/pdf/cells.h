// A page as the pieces that a table could be made of.
#pragma once
#include <span>

#include "documents/pdf/page.h"

namespace kvsift {

/// Cells that start on one line, from the left.
using CellRow = std::vector<Cell>;

/// Joins words into phrases where no wide gap parts them, and long phrases into paragraphs where one runs on into the
/// next. The rows are from the top, and none is empty.
std::vector<CellRow> CellsOf(std::vector<Cell> words);

}  // namespace kvsift
