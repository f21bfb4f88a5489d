#include <algorithm>
#include <cmath>
#include <map>

#include "methods/algebra.h"
#include "methods/registry.h"
#include "methods/selectors/top.h"

namespace kvsift {
namespace {

struct Match {
  uint32_t from;
  uint32_t into;
  float cosine;
};

/// For each entry that goes, the survivor whose key is most like its own.
std::vector<Match> NearestKeys(const HeadView& head, const std::vector<uint32_t>& kept) {
  constexpr size_t kRowsAtOnce = 96;
  Matrix keys = head.Keys(head.all());
  for (size_t slot = 0; slot < head.size(); ++slot) ScaleToUnitLength(keys[slot]);
  const auto rows_of = [&](std::span<const uint32_t> slots) {
    Matrix rows(slots.size(), keys.columns());
    for (size_t row = 0; row < slots.size(); ++row) std::ranges::copy(keys[slots[row]], rows[row].begin());
    return rows;
  };
  const Matrix survivors = rows_of(kept).Transposed();
  const std::vector<uint32_t> evicted = OtherSlots(kept, head.size());
  std::vector<Match> matches;
  for (size_t first = 0; first < evicted.size(); first += kRowsAtOnce) {
    const Matrix cosines =
        rows_of(std::span(evicted).subspan(first, std::min(kRowsAtOnce, evicted.size() - first))) * survivors;
    for (size_t row = 0; row < cosines.rows(); ++row) {
      const auto best = std::ranges::max_element(cosines[row]);
      matches.push_back({evicted[first + row], kept[best - cosines[row].begin()], *best});
    }
  }
  return matches;
}

struct MergeValues final : MergePolicy {
  float threshold = 0;
  double fraction = 1;

  void Settle(const Ranking& ranking, const Slots& kept, const Cut& /*cut*/, HeadEdit& edit) const override {
    if (kept.empty() || kept.size() == ranking.head.size()) return;
    std::vector<Match> matches = NearestKeys(ranking.head, kept);
    std::ranges::stable_sort(matches, {}, &Match::cosine);
    const auto first =
        static_cast<size_t>(std::ceil(static_cast<float>(1 - fraction) * static_cast<float>(matches.size() - 1)));
    const Matrix values = ranking.head.Values(ranking.head.all());
    std::map<uint32_t, std::pair<float, std::vector<float>>> sums;
    for (const Match& match : std::span(matches).subspan(first)) {
      if (match.cosine < std::max(threshold, 0.0F)) continue;
      const float length = Norm(values[match.from]);
      const float weight = match.cosine * length / (length + Norm(values[match.into]) + 1e-6F);
      auto& [total, sum] =
          sums.try_emplace(match.into, 1.0F, std::vector(values[match.into].begin(), values[match.into].end()))
              .first->second;
      total += weight;
      for (size_t c = 0; c < sum.size(); ++c) sum[c] += weight * values[match.from][c];
    }
    for (auto& [slot, weighted] : sums) {
      for (float& value : weighted.second) value /= weighted.first;
      edit.values.push_back({slot, std::move(weighted.second)});
    }
  }
};

Method MakeMerging(Arguments& arguments) {
  arguments.RequireOwnValues();
  Method method = arguments.InnerRanking("press");
  if (method.merge_policy) arguments.Fail("it needs a method that drops what it evicts, as in merging(snapkv).");
  const auto merge_policy = Needing<MergeValues>({.is_costly = true});
  merge_policy->threshold = static_cast<float>(
      arguments.Number({"similarity_threshold", "The least cosine of two keys that merge.", 0.0}, 0, 1));
  merge_policy->fraction =
      arguments.Number({"merge_fraction", "The most of the evicted that merge, the closest first.", 1.0}, 1e-9, 1);
  method.merge_policy = merge_policy;
  return method;
}

}  // namespace

MethodSpec MergingSpec() {
  return {"Merging", "Blends each value that another method evicts into that of the most similar key.", "2406.13035",
          MakeMerging};
}

}  // namespace kvsift
