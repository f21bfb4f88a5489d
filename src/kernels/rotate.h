#pragma once
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "kernels/page_layout.h"

namespace kvsift {

/// How a layer's keys turn with their position. Channels past the rotary pairs do not.
struct Rope {
  std::vector<double> frequencies;  // Radians per position, one per pair, after any scaling. Empty: no RoPE.
  bool pairs_are_halves = false;    // (i, i + pairs) as in NEOX, rather than (2i, 2i + 1).
};

/// Moves each key of one page by its own number of positions.
void RotateKeys(const PageLayout& layout, const Rope& rope, std::span<const int32_t, kPageEntries> moves,
                std::byte* page);

}  // namespace kvsift
