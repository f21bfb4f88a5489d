#include <algorithm>
#include <cmath>

#include "methods/algebra.h"
#include "methods/registry.h"
#include "methods/rotary.h"
#include "methods/scorers/query_moments.h"

namespace kvsift {
namespace {

struct CapParams {
  float sharpness;
  size_t future;
  size_t sinks;
  float epsilon;
  std::vector<Rope> ropes;
};

class Capacity final : public Scorer {
 public:
  Capacity(CapParams params, std::string key) : params_(std::move(params)), key_(std::move(key)) {}

  void Score(const HeadView& head, std::span<float> scores) const override {
    std::ranges::fill(scores, 0.0F);
    const SlotRange slots = head.SlotsOf({head.tokens().begin + params_.sinks, head.tokens().end});
    if (slots.size() == 0) return;
    const Rope& rope = params_.ropes[head.layer()];
    const Turns turns = MeanFutureTurns(head, rope, params_.future);
    const Matrix keys = head.Keys(slots);
    const Matrix values = head.Values(slots);
    const Matrix channels = values.Transposed();
    for (QueryStatistics& queries : QueryMoments::Statistics(head.Gathered(key_), head.shape())) {
      TurnPairs(rope, turns, keys.columns(), queries.mean);
      const std::vector<float> weights = Weights(keys, queries.mean);
      Matrix weighted = values;
      for (size_t row = 0; row < weights.size(); ++row) {
        for (float& value : weighted[row]) value *= weights[row] + params_.epsilon;
      }
      const std::vector<float> leverages = Leverages(values, channels * weighted, 1);
      for (size_t row = 0; row < weights.size(); ++row) {
        scores[slots.begin + row] += weights[row] * leverages[row] / static_cast<float>(head.shape().group);
      }
    }
  }

 private:
  std::vector<float> Weights(const Matrix& keys, std::span<const float> query) const {
    std::vector<float> weights(keys.rows());
    for (size_t row = 0; row < keys.rows(); ++row) weights[row] = Cosine(keys[row], query);
    const float highest = std::ranges::max(weights);
    for (float& weight : weights) weight = std::exp(params_.sharpness * (weight - highest));
    return weights;
  }

  CapParams params_;
  std::string key_;
};

Method MakeCap(Arguments& arguments) {
  const CapParams params{
      static_cast<float>(arguments.Number({"tau", "How strongly keys near the mean query count.", 5.0}, 0, 1000)),
      arguments.Count({"n_future_positions", "Coming positions over which RoPE is averaged.", 512}, 1),
      arguments.Count({"n_sink", "First tokens that always stay.", 4}),
      static_cast<float>(arguments.Number({"epsilon", "The least weight of a value.", 1e-6}, 0, 1)), arguments.Ropes()};
  const auto moments = std::make_shared<QueryMoments>(params.ropes, params.sinks);
  return {.scorer = Needing<Capacity>({.recorders = {moments}, .is_costly = true}, params, moments->key),
          .protection = {params.sinks}};
}

}  // namespace

MethodSpec CapSpec() {
  return {"Cap", "Keeps the values that add most to what likely queries can retrieve.", "2604.25975", MakeCap};
}

}  // namespace kvsift
