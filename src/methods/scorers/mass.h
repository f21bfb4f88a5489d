#pragma once
#include "methods/method.h"

namespace kvsift {

/// Prefers the entries that have drawn the most attention so far.
class Mass final : public Scorer {
 public:
  Mass() { needs.mass = MassOf::kAllQueries; }

  void Score(const HeadView& head, std::span<float> scores) const override {
    for (size_t slot = 0; slot < head.size(); ++slot) scores[slot] = head.notes(slot).mass;
  }
};

}  // namespace kvsift
