#include "methods/registry.h"

namespace kvsift {
namespace {

class MeanAttention final : public Scorer {
 public:
  void Score(const HeadView& head, std::span<float> scores) const override {
    for (size_t slot = 0; slot < head.size(); ++slot) {
      scores[slot] = head.notes(slot).mass / static_cast<float>(head.tokens_seen() - head.source(slot));
    }
  }
};

Method MakeObservedAttention(Arguments& /*arguments*/) {
  return {.scorer = Needing<MeanAttention>({.mass = MassOf::kAllQueries})};
}

}  // namespace

MethodSpec ObservedAttentionSpec() {
  return {"ObservedAttention", "Keeps what draws the most attention per query that could see it.", "2306.14048",
          MakeObservedAttention};
}

}  // namespace kvsift
