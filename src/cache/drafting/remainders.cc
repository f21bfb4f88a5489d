#include "cache/drafting/remainders.h"

#include <cmath>

namespace kvsift {
namespace {

constexpr float kRemainderFade = 0.6F;

}  // namespace

Remainders::Remainders(std::span<const LayerShape> layers) {
  for (const LayerShape& layer : layers)
    layers_.emplace_back(layer.query_heads(), Head{std::vector<float>(layer.value_size)});
}

void Remainders::Fade(size_t layer, size_t head, size_t count) {
  Head& own = layers_[layer][head];
  const float fade = own.weight > 0 ? kRemainderFade : 0;
  for (float& channel : own.sum) channel *= fade;
  own.share *= fade;
  own.weight = (1 - fade) / static_cast<float>(count);
}

void Remainders::Note(size_t layer, size_t head, const float* whole, const float* part, float share) {
  Head& own = layers_[layer][head];
  // The pass is refused by its logits then, and must leave nothing that is not finite.
  if (!std::isfinite(share + whole[0] + part[0])) return;
  own.share += own.weight * (1 - share);
  for (size_t c = 0; c < own.sum.size(); ++c) own.sum[c] += own.weight * (whole[c] - share * part[c]);
}

void Remainders::AddTo(size_t layer, size_t head, float* part) const {
  const Head& own = layers_[layer][head];
  for (size_t c = 0; c < own.sum.size(); ++c) part[c] = (1 - own.share) * part[c] + own.sum[c];
}

}  // namespace kvsift
