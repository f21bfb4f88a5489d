#pragma once
#include <vector>

#include "base/parallel.h"
#include "cache/kv_cache.h"
#include "methods/budgets/gates.h"
#include "methods/cut.h"
#include "methods/method.h"

namespace kvsift {

/// Runs a method's parts over the cache and returns one edit per head.
std::vector<HeadEdit> Decide(const Method& method, const KvCache& cache, const Cut& cut, GateState& gates,
                             const ParallelFor& parallel);

}  // namespace kvsift
