#pragma once
#include <gmock/gmock.h>

#include <cmath>
#include <string_view>

#include "kernels/entries.h"
#include "methods/decide.h"
#include "methods/registry.h"
#include "support/caches.h"

namespace kvsift {

/// Tokens for one KV head, such that query head g gives token j a weight in proportion to `weights[g][j]`:
/// channel g of the key is the weight's logarithm, and the query picks that channel. Token j's value is 10j.
inline LayerInput ToyInput(const Grid& weights, size_t first_token = 0) {
  LayerInput input;
  for (size_t token = 0; token < weights[0].size(); ++token) {
    input.values.push_back(10 * static_cast<float>(first_token + token));
    for (size_t head = 0; head < weights.size(); ++head) {
      input.keys.push_back(std::log(weights[head][token]));
      for (size_t channel = 0; channel < weights.size(); ++channel) input.queries.push_back(channel == head ? 1 : 0);
    }
  }
  return input;
}

/// A method and a small f32 cache, driven by hand.
struct Toy {
  Toy(std::string_view expression, const LayerShape& shape, const std::vector<LayerInput>& layers,
      Compat compat = Compat::kNone)
      : model{std::vector(layers.size(), shape),
              {},
              [] { return "toy"; },
              [](const std::string& saved) { return saved == "toy"; }},
        method(BuildMethod(ParseExpression(expression), compat, &model)),
        cache(EmptyCache({model.layers, CacheType::kF32, CacheType::kF32, method.needs.queries,
                          method.needs.mass != MassOf::kNone})) {
    Forward(cache, layers);
  }

  Toy(std::string_view expression, const Grid& weights)
      : Toy(expression, {1, weights.size(), weights.size(), 1, 1}, {ToyInput(weights)}) {}

  std::vector<uint32_t> Apply(const Cut& cut) {
    cache.heads().Apply(Decide(method, cache.heads(), cut, gates, Serially), Serially);
    if (cut.moment == Moment::kPromptEnd) cache.heads().signals().prompt_entries[0] = Sources(cache).size();
    return Sources(cache);
  }

  std::vector<uint32_t> Keep(size_t count, std::vector<TokenRange> pinned = {}) {
    return Apply({count, std::move(pinned)});
  }

  std::vector<uint32_t> Remove(double ratio, Moment moment = Moment::kPromptEnd) {
    return Apply({.keep = KeptCount(cache.tokens_seen(), ratio, method.schedule.rounding), .moment = moment});
  }

  std::vector<float> Values() const {
    const PagedHead head = cache.heads().Pages(cache.heads().Id(0, 0));
    std::vector<float> values(head.size);
    for (size_t slot = 0; slot < head.size; ++slot) ReadValue(head, slot, &values[slot]);
    return values;
  }

  std::vector<float> Scores() const {
    const HeadView head(cache.heads(), cache.heads().Id(0, 0));
    Ranking ranking{head, std::vector<float>(head.size())};
    method.scorer->ScoreLayer({&ranking, 1}, {});
    return ranking.scores;
  }

  ModelFacts model;
  Method method;
  TokenCache cache;
  GateState gates;
};

inline auto Near(const std::vector<float>& expected) { return testing::Pointwise(testing::FloatNear(1e-4), expected); }

}  // namespace kvsift
