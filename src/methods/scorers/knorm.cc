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

Method Make(Arguments& arguments) {
  Method method{.scorer = std::make_shared<KeyNorm>(), .rounding = Rounding::kCeil};
  method.skip_layers = arguments.Indices(
      {"skip_layers", "Layers that a ratio leaves whole. Under a budget they keep their newest entries.", {0, 1},
       std::vector<size_t>()});
  method.prune_after = arguments.Count({"prune_after", "Nothing goes until the heads have this many entries.", 0});
  method.sinks = arguments.Count({"sinks", "First tokens that always stay.", 0});
  method.recent = arguments.Count({"recent", "Newest tokens that always stay.", 0});
  return method;
}

}  // namespace

MethodSpec KnormSpec() { return {"knorm", "Keeps the keys with the smallest L2 norm.", "2406.11430", Make}; }

}  // namespace kvsift
