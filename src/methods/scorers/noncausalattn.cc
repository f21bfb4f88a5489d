#include <algorithm>
#include <cmath>
#include <limits>

#include "base/strings.h"
#include "methods/algebra.h"
#include "methods/registry.h"
#include "methods/scorers/compactor.h"

namespace kvsift {

TwoWayAttention::TwoWayAttention(Arguments& arguments, Margins margins)
    : chunk_(arguments.Count({"chunk_size", "Tokens that attend to one another.", 256}, 1, 4096)),
      leaks_padding_(arguments.is_kvpress()),
      margins_(margins) {
  key = Cat("two-way attention in ", chunk_, " between ", margins.start, " and ", margins.end);
  reads_queries = true;
  lag = chunk_ + margins.end;
}

size_t TwoWayAttention::Reach(TokenRange pending, bool before_cut) const {
  const size_t begin = std::clamp(margins_.start, pending.begin, pending.end);
  const size_t ready = SaturatingSub(pending.end, begin + margins_.end);
  return begin + (before_cut ? ready : RoundDown(ready, chunk_));
}

std::vector<float> TwoWayAttention::OfChunk(const HeadView& head, SlotRange slots) const {
  const LayerShape& shape = head.shape();
  // kvpress pads a short chunk with zero keys and zero queries, and fails to mask them.
  const size_t padding = leaks_padding_ ? chunk_ - slots.size() : 0;
  const Matrix real_keys = head.Keys(slots);
  Matrix keys(slots.size() + padding, shape.key_size);
  for (size_t row = 0; row < slots.size(); ++row) std::ranges::copy(real_keys[row], keys[row].begin());
  const Matrix channels = keys.Transposed();
  const Matrix queries = head.Queries(slots);
  std::vector<float> mass(slots.size(), static_cast<float>(padding) / static_cast<float>(chunk_));
  for (size_t member = 0; member < shape.group; ++member) {
    Matrix weights = queries.Columns(member * shape.key_size, shape.key_size) * channels;
    for (size_t row = 0; row < weights.rows(); ++row) Softmax(weights[row]);
    const std::vector<float> sums = weights.ColumnSums();
    for (size_t i = 0; i < mass.size(); ++i) mass[i] += sums[i] / static_cast<float>(shape.group);
  }
  return mass;
}

HeadFloats TwoWayAttention::Record(std::span<const HeadView> heads, TokenRange tokens) const {
  HeadFloats recorded;
  for (const HeadView& head : heads) {
    const size_t begin = std::clamp(head.tokens().begin + margins_.start, tokens.begin, tokens.end);
    std::vector<float>& mass =
        recorded.emplace_back(head.SlotsOf({tokens.begin, begin}).size(), std::numeric_limits<float>::quiet_NaN());
    for (size_t first = begin; first < tokens.end; first += chunk_) {
      const std::vector<float> more = OfChunk(head, head.SlotsOf({first, std::min(tokens.end, first + chunk_)}));
      mass.insert(mass.end(), more.begin(), more.end());
    }
  }
  return recorded;
}

HeadFloats TwoWayAttention::Scores(std::span<const Ranking> heads) const {
  HeadFloats scores;
  for (const Ranking& ranking : heads) {
    std::vector<float> weighted = ranking.head.Gathered(key);
    std::ranges::transform(weighted, ranking.head.ValueNorms(), weighted.begin(), std::multiplies());
    const auto known = [&](size_t slot) {
      return slot < weighted.size() && !std::isnan(weighted[slot]) ? weighted[slot] : 0;
    };
    std::vector<float>& pooled = scores.emplace_back(weighted);
    for (size_t slot = 0; slot < pooled.size(); ++slot)
      pooled[slot] = (known(slot - 1) + weighted[slot] + known(slot + 1)) / 3;
  }
  Standardize(scores);
  return scores;
}

namespace {

class NonCausalAttention final : public LayerScorer {
 public:
  explicit NonCausalAttention(std::shared_ptr<const TwoWayAttention> attention) : attention_(std::move(attention)) {}

  void ScoreLayer(std::span<Ranking> heads, const Cut& /*cut*/) const override {
    const HeadFloats scores = attention_->Scores(heads);
    for (size_t i = 0; i < heads.size(); ++i) KeepUnknown(scores[i], heads[i].scores);
  }

 private:
  std::shared_ptr<const TwoWayAttention> attention_;
};

Method MakeNonCausalAttn(Arguments& arguments) {
  const auto attention = std::make_shared<TwoWayAttention>(arguments, Margins());
  return {.scorer = Needing<NonCausalAttention>({.recorders = {attention}, .is_costly = true}, attention)};
}

}  // namespace

MethodSpec NonCausalAttnSpec() {
  return {"NonCausalAttn", "Keeps what draws attention when a chunk's tokens all see one another.", "2507.08143",
          MakeNonCausalAttn};
}

}  // namespace kvsift
