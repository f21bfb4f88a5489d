#include <algorithm>
#include <map>

#include "methods/algebra.h"
#include "methods/registry.h"
#include "methods/selectors/top.h"

namespace kvsift {
namespace {

/// Spreads the best of the evicted values over the survivors that follow them.
struct SpreadValues final : MergePolicy {
  size_t window = 0;
  std::optional<double> least_chance;
  size_t seed = 0;

  void Settle(const Ranking& ranking, const Slots& kept, const Cut& cut, HeadEdit& edit) const override {
    if (cut.moment != Moment::kDecoding) return;
    const HeadView& head = ranking.head;
    std::vector<Candidate> evicted = Candidates(ranking);
    std::erase_if(evicted, [&](const Candidate& one) { return std::ranges::binary_search(kept, one.slot); });
    std::map<uint32_t, Matrix> values;
    for (const Candidate& one : MoveBestToFront(evicted, cut.passes)) {
      const std::span<const uint32_t> later(std::ranges::upper_bound(kept, one.slot), kept.end());
      const std::span<const uint32_t> takers = later.first(std::min(window, later.size()));
      if (takers.empty() || !Merges(head, one.slot, takers)) continue;
      const Matrix given = head.Values({one.slot, one.slot + 1});
      for (const uint32_t slot : takers) {
        const std::span<float> value = values.try_emplace(slot, head.Values({slot, slot + 1})).first->second[0];
        for (size_t c = 0; c < value.size(); ++c) value[c] += given[0][c] / static_cast<float>(takers.size());
      }
    }
    for (const auto& [slot, value] : values) edit.values.push_back({slot, {value[0].begin(), value[0].end()}});
  }

  /// The chance is the entry's attention over the mean of its takers'.
  bool Merges(const HeadView& head, size_t slot, std::span<const uint32_t> takers) const {
    double mean = 0;
    for (const uint32_t taker : takers) mean += head.notes(taker).mass / static_cast<double>(takers.size());
    return std::min<double>(head.notes(slot).mass, mean) >
               mean * least_chance.value_or(UniformDraw(head, slot, seed)) ||
           (mean == 0 && head.notes(slot).mass > 0);
  }
};

Method MakeCam(Arguments& arguments) {
  arguments.RequireOwnValues();
  Method method = MakeDecoding(arguments);
  if (method.budget || method.merge_policy || method.needs.mass != MassOf::kNone) {
    arguments.Fail(
        "it needs a method that keeps the same count in every head and sums no attention, as in cam(knorm).");
  }
  const auto merge_policy = Needing<SpreadValues>({.mass = MassOf::kLastQueries});
  merge_policy->window = arguments.Count({"merge_budget", "Survivors that share an evicted value.", 32}, 1);
  merge_policy->least_chance =
      arguments.OptionalNumber("merge_above", "Merge when the chance is above this; none draws lots.", 0, 1);
  merge_policy->seed = arguments.Count({"seed", "Another seed draws other lots.", 0});
  merge_policy->adds_to_values = true;
  method.merge_policy = merge_policy;
  method.sharing = Sharing::kLayer;
  method.schedule.waits_for_target = true;
  return method;
}

}  // namespace

MethodSpec CamSpec() {
  return {"CAM", "As decoding, but spreads some evicted values over the entries after them.", "", MakeCam};
}

}  // namespace kvsift
