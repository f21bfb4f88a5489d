#pragma once
#include <optional>

#include "documents/pdf/page.h"

namespace kvsift {

/// The page's text in reading order, with each table row by row. None if it has no table. pdftotext alone gives a table
/// column by column, or with -layout, mixes the lines of two columns of prose.
std::optional<std::string> TextWithTables(const PdfPage& page);

}  // namespace kvsift
