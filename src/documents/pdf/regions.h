#pragma once
#include "documents/pdf/cells.h"

namespace kvsift {

using Region = std::vector<CellRow>;

/// Splits a page at the gutters between its columns of prose, into parts that are each read from the top.
std::vector<Region> RegionsOf(Region page);

}  // namespace kvsift
