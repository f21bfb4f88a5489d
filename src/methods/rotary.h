#pragma once
#include <complex>
#include <cstddef>
#include <span>
#include <vector>

#include "cache/evicting/head_view.h"

namespace kvsift {

/// What each rotary pair of channels is multiplied by, as a complex number.
using Turns = std::vector<std::complex<float>>;

/// Turns each of the vectors of `size` channels that lie side by side in `row`.
void TurnPairs(const Rope& rope, const Turns& turns, size_t size, std::span<float> row);

/// Takes RoPE out of the keys or queries of some slots.
Matrix Unrotated(Matrix rows, const HeadView& head, SlotRange slots, const Rope& rope);

/// The length of each rotary pair of those vectors, which RoPE does not change. Each vector gets `size / 2` columns.
Matrix PairLengths(const Matrix& rows, const Rope& rope, size_t size);

/// The position of the token that follows a head's, which must have an entry.
double NextPosition(const HeadView& head);

/// The mean of RoPE over the `count` positions after a head's last. It shrinks fast pairs, so it is no rotation.
Turns MeanFutureTurns(const HeadView& head, const Rope& rope, size_t count);

}  // namespace kvsift
