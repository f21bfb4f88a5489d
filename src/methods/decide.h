#pragma once
#include <vector>

#include "base/parallel.h"
#include "cache/evicting/evicting_cache.h"
#include "methods/budgets/gates.h"
#include "methods/cut.h"
#include "methods/method.h"

namespace kvsift {

/// Runs a method's parts over the cache and returns one edit per head.
std::vector<HeadEdit> Decide(const Method& method, const EvictingCache& cache, const Cut& cut, GateState& gates,
                             const ParallelFor& parallel);

/// Carries out a cut: the method's stages in turn, or else the method itself.
void Compress(const Method& method, const Cut& cut, EvictingCache& cache, GateState& gates,
              const ParallelFor& parallel);

}  // namespace kvsift
