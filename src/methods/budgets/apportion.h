#pragma once
#include <cstddef>
#include <span>

#include "methods/method.h"

namespace kvsift {

/// Gives the heads `cut.keep` entries each on average, as nearly in proportion to `wanted` as their sizes and their
/// protected entries allow. Where kvpress's rounding applies, or there is no size, they get what they want.
void Apportion(std::span<const Ranking> heads, std::span<const double> wanted, const Cut& cut,
               std::span<size_t> counts);

}  // namespace kvsift
