// Lets tests and benchmarks run each of the kernels that this CPU can.
#pragma once
#include <vector>

#include "hwy/targets.h"
#include "kernels/tiles.h"

namespace kvsift {

/// It stands for AVX-512 with tiles.
inline constexpr int64_t kTileTarget = HWY_AVX3_SPR;

inline std::vector<int64_t> KernelTargets() {
  std::vector<int64_t> targets = hwy::SupportedAndGeneratedTargets();
  if (UsesTiles()) targets.push_back(kTileTarget);
  return targets;
}

/// 0 is the best.
inline void UseKernelTarget(int64_t target) {
  AllowTiles(target == 0 || target == kTileTarget);
  hwy::SetSupportedTargetsForTest(target == kTileTarget ? HWY_AVX3 : target);
}

}  // namespace kvsift
