#pragma once
#include <cstddef>

#include "cache/token_cache.h"

namespace kvsift {

/// For benchmarks: writes made-up keys and values to each head's `newest` entries.
void WriteNoise(const TokenCache& cache, size_t newest, const ParallelFor& parallel);

}  // namespace kvsift
