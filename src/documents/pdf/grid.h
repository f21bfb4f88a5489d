#pragma once
#include <optional>

#include "documents/pdf/cells.h"

namespace kvsift {

/// Sets rows in columns, as lines like "| a |  | c |". None if they are only prose or lists side by side.
std::optional<std::string> GridOf(std::span<const CellRow> rows);

}  // namespace kvsift
