#include <algorithm>

#include "methods/fates/nearest_anchor.h"
#include "methods/registry.h"
#include "methods/scorers/mass.h"

namespace kvsift {
namespace {

/// The entries from a fixed slot on are a queue, whose oldest go first.
class FixedPoint final : public Scorer {
 public:
  FixedPoint(size_t distance, std::optional<size_t> slot) : distance_(distance), slot_(slot) {}

  void Score(const HeadView& head, std::span<float> scores) const override {
    const size_t point = slot_.value_or(Excess(head.prompt_entries(), distance_));
    // If a budget needs more than the queue holds, the entries just before it go next.
    for (size_t slot = 0; slot < head.size(); ++slot) scores[slot] = static_cast<float>(Excess(point, slot));
  }

 private:
  size_t distance_;
  std::optional<size_t> slot_;
};

Method MakeElastic(Arguments& arguments) {
  Method method{.scorer = std::make_shared<Mass>(),
                .sharing = Sharing::kLayer,
                .schedule = {.decode = DecodeRule::kHoldRatio, .default_ratio = 0.2},
                .needs_mass = true,
                .recent = 1,
                .rounding = Rounding::kCeil};
  const size_t distance = arguments.Count({"distance", "Decoding evicts this far before the prompt's end.", 25});
  const auto slot = arguments.OptionalCount("fixed_slot", "Or at this slot.", 0);
  method.decode_scorer = std::make_shared<FixedPoint>(distance, slot);
  if (arguments.Flag({"merge", "Average what goes into its nearest survivor.", true})) method.fate = JoinNearestAnchor;
  method.sinks = arguments.Sinks(1);
  return method;
}

}  // namespace

MethodSpec ElasticSpec() {
  return {"Elastic", "Merges the prompt into its most attended entries, then evicts at a fixed slot.", "2407.18121",
          MakeElastic};
}

}  // namespace kvsift
