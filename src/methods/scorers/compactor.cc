#include "methods/scorers/compactor.h"

#include "methods/algebra.h"
#include "methods/registry.h"

namespace kvsift {
namespace {

class Compactor final : public LayerScorer {
 public:
  Compactor(std::shared_ptr<const TwoWayAttention> attention, KeyLeverage leverage, std::optional<double> blending)
      : attention_(std::move(attention)), leverage_(std::move(leverage)), blending_(blending) {}

  void ScoreLayer(std::span<Ranking> heads, const Cut& cut) const override {
    const auto blending = static_cast<float>(blending_.value_or(cut.Removed(heads[0].head.tokens_seen())));
    HeadFloats scores = attention_->Scores(heads);
    const HeadFloats leverages = leverage_.Scores(heads);
    for (size_t i = 0; i < heads.size(); ++i) {
      for (size_t slot = 0; slot < scores[i].size(); ++slot) scores[i][slot] += blending * leverages[i][slot];
      KeepUnknown(scores[i], heads[i].scores);
    }
  }

 private:
  std::shared_ptr<const TwoWayAttention> attention_;
  KeyLeverage leverage_;
  std::optional<double> blending_;
};

Method MakeCompactor(Arguments& arguments) {
  const Margins margins{arguments.Count({"sink_size_start", "First tokens that always stay.", 8}),
                        arguments.Count({"sink_size_end", "Newest tokens that always stay.", 4}, 0, 4096)};
  const auto attention = std::make_shared<TwoWayAttention>(arguments, margins);
  const KeyLeverage leverage(arguments, margins);
  const auto blending = arguments.OptionalNumber("blending", "The weight of the leverage; none is the ratio.", 0, 1000);
  return {.scorer = Needing<Compactor>({.recorders = {attention}, .is_costly = true}, attention, leverage, blending),
          .protection = {margins.start, margins.end}};
}

}  // namespace

MethodSpec CompactorSpec() {
  return {"Compactor", "Blends noncausalattn with leveragescore.", "2507.08143", MakeCompactor};
}

}  // namespace kvsift
