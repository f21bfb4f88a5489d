#include "base/strings.h"
#include "methods/budgets/apportion.h"
#include "methods/registry.h"

namespace kvsift {
namespace {

class LayerRatios final : public Budget {
 public:
  LayerRatios(std::vector<double> ratios, Rounding rounding) : ratios_(std::move(ratios)), rounding_(rounding) {
    spans_model = true;
  }

  void Allot(std::span<const Ranking> heads, const Cut& cut, std::span<size_t> counts) const override {
    std::vector<double> wanted(heads.size());
    for (size_t i = 0; i < heads.size(); ++i) {
      wanted[i] =
          static_cast<double>(KeptCount(heads[i].head.tokens_seen(), ratios_[heads[i].head.layer()], rounding_));
    }
    // kvpress has no size to go with the ratios, and so no rounding for one.
    Apportion(heads, wanted, {.keep = cut.keep}, counts);
  }

 private:
  std::vector<double> ratios_;
  Rounding rounding_;
};

Method MakePerLayerCompression(Arguments& arguments) {
  Method method = arguments.InnerRanking("press");
  const std::vector<double> ratios =
      arguments.Numbers("compression_ratios", "Each layer's ratio. Given a size, only their proportions count.", 0, 1);
  if (arguments.model() != nullptr && ratios.size() != arguments.model()->layers.size()) {
    arguments.Fail(
        Cat("it has ", ratios.size(), " ratios, and the model ", arguments.model()->layers.size(), " layers."));
  }
  method.budget = std::make_shared<LayerRatios>(ratios, method.schedule.rounding);
  method.protection.layers.clear();
  method.schedule.has_own_rule = true;
  method.schedule.default_ratio = 0;
  return method;
}

}  // namespace

MethodSpec PerLayerCompressionSpec() {
  return {"PerLayerCompression", "Gives another method a ratio for each layer.", "", MakePerLayerCompression};
}

}  // namespace kvsift
