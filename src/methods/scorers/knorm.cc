#include "methods/registry.h"

namespace kvsift {
namespace {

class KeyNorm final : public Scorer {
 public:
  void Score(const HeadView& head, std::span<float> scores) const override {
    head.KeyNorms(scores);
    for (float& score : scores) score = -score;
  }
};

Method MakeKnorm(Arguments& arguments) {
  Method method{.scorer = std::make_shared<KeyNorm>(), .schedule = {.rounding = Rounding::kCeil}};
  method.protection.layers = arguments.SkipLayers({0, 1});
  method.schedule.prune_after =
      arguments.Count({"prune_after", "Nothing goes until the heads have this many entries.", 0});
  if (const auto keep =
          arguments.OptionalNumber("keep_ratio", "The fraction kept, in place of a size flag.", 1e-9, 1)) {
    method.schedule.own_ratio = 1 - *keep;
  }
  if (arguments.Flag({"repeat", "Apply the ratio again whenever decoding reaches prune_after.", false})) {
    if (method.schedule.prune_after == 0) arguments.Fail(R"("repeat" needs "prune_after" above 0.)");
    method.schedule.decode = DecodeRule::kRepeat;
  }
  method.protection.sinks = arguments.Sinks(0);
  method.protection.recent = arguments.Recent(0);
  return method;
}

}  // namespace

MethodSpec KnormSpec() { return {"Knorm", "Keeps the keys with the smallest L2 norm.", "2406.11430", MakeKnorm}; }

}  // namespace kvsift
