#include <algorithm>
#include <iterator>

#include "methods/registry.h"
#include "methods/scorers/mass.h"

namespace kvsift {
namespace {

/// The entries from a fixed slot on are a queue, whose oldest go first.
class FixedPoint final : public Scorer {
 public:
  FixedPoint(size_t distance, std::optional<size_t> slot) : distance_(distance), slot_(slot) {}

  void Score(const HeadView& head, std::span<float> scores) const override {
    const size_t point = slot_.value_or(SaturatingSub(head.prompt_entries(), distance_));
    // If a budget needs more than the queue holds, the entries just before it go next.
    for (size_t slot = 0; slot < head.size(); ++slot) scores[slot] = static_cast<float>(SaturatingSub(point, slot));
  }

 private:
  size_t distance_;
  std::optional<size_t> slot_;
};

/// Each entry that goes joins the nearest that stays, by slots, and the earlier of two. Each weighs as much as the
/// tokens that it stands for. Protected entries absorb nothing.
class JoinNearestAnchor final : public MergePolicy {
 public:
  void Settle(const Ranking& ranking, const Slots& kept, const Cut& /*cut*/, HeadEdit& edit) const override {
    Slots anchors;
    std::ranges::copy_if(kept, std::back_inserter(anchors),
                         [&](uint32_t slot) { return ranking.is_protected[slot] == 0; });
    size_t nearest = 0;
    float tokens = 0;
    for (uint32_t slot = 0; !anchors.empty() && slot < ranking.head.size(); ++slot) {
      while (nearest + 1 < anchors.size() && 2 * slot > anchors[nearest] + anchors[nearest + 1]) ++nearest;
      const uint32_t anchor = anchors[nearest];
      if (slot == anchor || ranking.is_protected[slot] != 0) continue;
      if (edit.merges.empty() || edit.merges.back().into != anchor) tokens = ranking.head.notes(anchor).tokens;
      tokens += ranking.head.notes(slot).tokens;
      edit.merges.push_back({slot, anchor, ranking.head.notes(slot).tokens / tokens});
    }
  }
};

Method MakeElastic(Arguments& arguments) {
  Method method{.scorer = std::make_shared<Mass>(),
                .sharing = Sharing::kLayer,
                .schedule = {.decode = DecodeRule::kHoldRatio, .default_ratio = 0.2, .rounding = Rounding::kCeil},
                .protection = {.recent = 1}};
  const size_t distance = arguments.Count({"distance", "Decoding evicts this far before the prompt's end.", 25});
  const auto slot = arguments.OptionalCount("fixed_slot", "Or at this slot.", 0);
  method.decode_scorer = std::make_shared<FixedPoint>(distance, slot);
  if (arguments.Flag({"merge", "Average what goes into its nearest survivor.", true}))
    method.merge_policy = Needing<JoinNearestAnchor>({.mass = MassOf::kAllQueries});
  method.protection.sinks = arguments.Sinks(1);
  return method;
}

}  // namespace

MethodSpec ElasticSpec() {
  return {"Elastic", "Merges the prompt into its most attended entries, then evicts at a fixed slot.", "2407.18121",
          MakeElastic};
}

}  // namespace kvsift
