#include "methods/algebra.h"
#include "methods/registry.h"

namespace kvsift {
namespace {

class KeyDifference final : public Scorer {
 public:
  void Score(const HeadView& head, std::span<float> scores) const override {
    Matrix keys = head.Keys(head.all());
    for (size_t slot = 0; slot < head.size(); ++slot) ScaleToUnitLength(keys[slot]);
    std::vector<float> anchor = keys.ColumnSums();
    ScaleToUnitLength(anchor);
    for (size_t slot = 0; slot < head.size(); ++slot) scores[slot] = -Dot(keys[slot], anchor);
  }
};

Method MakeKeyDiff(Arguments& /*arguments*/) { return {.scorer = std::make_shared<KeyDifference>()}; }

}  // namespace

MethodSpec KeyDiffSpec() {
  return {"KeyDiff", "Keeps the keys that differ most from their mean direction.", "2504.15364", MakeKeyDiff};
}

}  // namespace kvsift
