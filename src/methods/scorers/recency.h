#pragma once
#include <algorithm>

#include "methods/method.h"

namespace kvsift {

/// Prefers the newest entries: all score alike, and among equals the later one stays.
class Recency final : public Scorer {
 public:
  void Score(const HeadView& /*head*/, std::span<float> scores) const override { std::ranges::fill(scores, 0.0F); }
};

}  // namespace kvsift
