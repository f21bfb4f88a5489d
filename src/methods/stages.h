#pragma once
#include "methods/decide.h"

namespace kvsift {

/// Carries out a cut: the method's stages in turn, or else the method itself.
void Compress(const Method& method, const Cut& cut, KvCache& cache, GateState& gates, const ParallelFor& parallel);

}  // namespace kvsift
