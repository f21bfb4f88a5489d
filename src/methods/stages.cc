#include "methods/stages.h"

#include <algorithm>
#include <cmath>

namespace kvsift {
namespace {

/// Stages without a ratio of their own each remove the same fraction, so that the last reaches the cut's size.
Cut CutForStage(const Method& stage, size_t stages_left, Cut cut, const KvCache& cache) {
  const size_t entries = cache.mean_entries(cut.layers);
  const double left = std::min(1.0, static_cast<double>(cut.keep) / static_cast<double>(entries));
  const double ratio = stage.schedule.own_ratio.value_or(1 - std::pow(left, 1 / static_cast<double>(stages_left)));
  if (stage.schedule.own_ratio) {
    cut.keep = KeptCount(entries, ratio, stage.rounding);
  } else if (stages_left > 1) {
    cut.keep = std::max(cut.keep, KeptCount(entries, ratio, Rounding::kCeil));
  }
  cut.ratio = cut.bounds_memory ? std::nullopt : std::optional(ratio);
  cut.kvpress_ratio =
      cache.is_whole() && stage.rounding == Rounding::kKvpress ? stage.schedule.own_ratio : std::nullopt;
  return cut;
}

}  // namespace

void Compress(const Method& method, const Cut& cut, KvCache& cache, GateState& gates, const ParallelFor& parallel) {
  const std::span<const Method> stages = method.stages.empty() ? std::span(&method, 1) : method.stages;
  const std::vector<HeadId>& ids = cache.head_ids();
  size_t evicting = std::ranges::count_if(stages, [](const Method& stage) { return !stage.channels; });
  std::vector<std::vector<uint16_t>> channels;
  const auto narrow = [&] { parallel(channels.size(), [&](size_t i) { cache.Narrow(ids[i], channels[i]); }); };
  for (const Method& stage : stages) {
    cache.Widen();
    if (stage.channels) {
      channels.resize(ids.size());
      parallel(ids.size(), [&](size_t i) { channels[i] = stage.channels(HeadView(cache, ids[i])); });
    } else {
      const Cut own = method.stages.empty() ? cut : CutForStage(stage, evicting--, cut, cache);
      cache.Apply(Decide(stage, cache, own, gates, parallel), parallel);
    }
    if (!channels.empty()) narrow();
  }
}

}  // namespace kvsift
