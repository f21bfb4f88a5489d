#pragma once
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "kernels/page_layout.h"

namespace kvsift {

/// How a layer's keys turn with their position. Channels outside the rotary pairs do not.
struct Rope {
  std::vector<double> frequencies;  // Radians per position, one per pair, after any scaling. Empty: no RoPE.
  bool pairs_are_halves = false;    // (i, i + pairs) as in NEOX, rather than (2i, 2i + 1).
  size_t offset = 0;                // The channels before the pairs.

  size_t first_channel(size_t pair) const { return offset + (pairs_are_halves ? pair : 2 * pair); }
  size_t channel_gap() const { return pairs_are_halves ? frequencies.size() : 1; }
};

using PageMoves = std::span<const int32_t, kPageEntries>;

/// Moves each of a page's keys, which are f16 or f32 as [channel][entry], by its own number of positions.
void RotateKeys(const Rope& rope, PageMoves moves, CacheType type, std::byte* keys);

void RotateKey(const Rope& rope, int32_t move, float* key);

}  // namespace kvsift
