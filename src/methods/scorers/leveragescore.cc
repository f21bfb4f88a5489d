#include <algorithm>
#include <limits>

#include "methods/algebra.h"
#include "methods/registry.h"
#include "methods/rotary.h"
#include "methods/scorers/compactor.h"

namespace kvsift {

KeyLeverage::KeyLeverage(Arguments& arguments, Margins margins)
    : columns_(arguments.Count({"sketch_dimension", "Random directions that keys are projected onto.", 48}, 1,
                               kMaxHeadSize)),
      seed_(arguments.Count({"seed", "Another seed draws other directions.", 0})),
      ropes_(arguments.Ropes()),
      margins_(margins) {}

std::vector<float> KeyLeverage::OfHead(const HeadView& head) const {
  std::vector<float> scores(head.size(), std::numeric_limits<float>::quiet_NaN());
  const SlotRange slots =
      head.SlotsOf({head.tokens().begin + margins_.start, SaturatingSub(head.tokens().end, margins_.end)});
  Matrix keys = Unrotated(head.Keys(slots), head, slots, ropes_[head.layer()]);
  const std::vector<float> sums = keys.ColumnSums();
  for (size_t row = 0; row < keys.rows(); ++row) {
    for (size_t c = 0; c < sums.size(); ++c) keys[row][c] -= sums[c] / static_cast<float>(keys.rows());
  }
  keys = keys * GaussianSketch(keys.columns(), columns_, seed_, head.layer(), head.head());
  std::ranges::copy(Leverages(keys, keys.Transposed() * keys, 0.01), scores.data() + slots.begin);
  return scores;
}

HeadFloats KeyLeverage::Scores(std::span<const Ranking> heads) const {
  HeadFloats scores;
  for (const Ranking& ranking : heads) scores.push_back(OfHead(ranking.head));
  Standardize(scores);
  return scores;
}

namespace {

class LeverageScore final : public LayerScorer {
 public:
  explicit LeverageScore(Arguments& arguments) : leverage_(arguments, {}) {}

  void ScoreLayer(std::span<Ranking> heads, const Cut& /*cut*/) const override {
    const HeadFloats scores = leverage_.Scores(heads);
    for (size_t i = 0; i < heads.size(); ++i) heads[i].scores = scores[i];
  }

 private:
  KeyLeverage leverage_;
};

Method MakeLeverageScore(Arguments& arguments) {
  return {.scorer = Needing<LeverageScore>({.is_costly = true}, arguments)};
}

}  // namespace

MethodSpec LeverageScoreSpec() {
  return {"LeverageScore", "Keeps the keys that are outliers before RoPE.", "2507.08143", MakeLeverageScore};
}

}  // namespace kvsift
