#include "methods/decide.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "methods/scorers/recency.h"
#include "methods/scorers/sharing.h"
#include "methods/selectors/top.h"

namespace kvsift {
namespace {

/// Protection goes by a token's place in the sequence, so it means the same after any number of compressions.
void Protect(const Method& method, const Cut& cut, Ranking& ranking) {
  const HeadView& head = ranking.head;
  const size_t first_recent = SaturatingSub(head.tokens_seen(), method.protection.recent);
  for (size_t slot = 0; slot < head.size(); ++slot) {
    const size_t source = head.source(slot);
    const auto holds = [&](TokenRange range) { return source >= range.begin && source < range.end; };
    if (source < method.protection.sinks || source >= first_recent || std::ranges::any_of(cut.pinned, holds)) {
      ranking.is_protected[slot] = 1;
      ++ranking.protected_count;
    }
  }
  // A share yields to the fixed protections, so that it never breaks the count.
  const auto share =
      static_cast<size_t>(method.protection.recent_share * static_cast<double>(std::min(cut.keep, head.size())));
  for (size_t slot = head.size(); slot > head.size() - share && ranking.protected_count < cut.keep; --slot) {
    if (std::exchange(ranking.is_protected[slot - 1], 1) == 0) ++ranking.protected_count;
  }
}

void Score(const Method& method, const LayerScorer& scorer, const Cut& cut, std::span<Ranking> heads) {
  for (Ranking& ranking : heads) Protect(method, cut, ranking);
  if (method.protection.Skips(heads.front().head.layer())) {
    Recency().ScoreLayer(heads, cut);
    return;
  }
  scorer.ScoreLayer(heads, cut);
  if (!method.StoresScores()) return;
  for (Ranking& ranking : heads) {
    for (size_t slot = 0; slot < ranking.head.size(); ++slot) {
      if (const float first = ranking.head.notes(slot).score; !std::isnan(first)) ranking.scores[slot] = first;
    }
  }
}

/// Skipped layers stay out of it, since their scores mean nothing beside the others'.
void AllotAcrossModel(const Method& method, const Cut& cut, std::span<Ranking> rankings, std::span<size_t> counts) {
  std::vector<size_t> indices;
  std::vector<Ranking> rivals;
  for (size_t index = 0; index < rankings.size(); ++index) {
    if (method.protection.Skips(rankings[index].head.layer())) continue;
    indices.push_back(index);
    rivals.push_back(std::move(rankings[index]));
  }
  std::vector<size_t> allotted(rivals.size());
  if (!rivals.empty()) method.budget->Allot(rivals, cut, allotted);
  for (size_t i = 0; i < rivals.size(); ++i) {
    rankings[indices[i]] = std::move(rivals[i]);
    counts[indices[i]] = allotted[i];
  }
}

HeadEdit Edit(const Method& method, const Cut& cut, const Ranking& ranking, size_t count, bool merges) {
  const size_t size = ranking.head.size();
  const bool is_skipped = method.protection.Skips(ranking.head.layer());
  const bool keeps_all = count >= size || (is_skipped && !cut.bounds_memory);
  if (keeps_all && !method.StoresScores()) return {};
  HeadEdit edit;
  edit.kept = method.selector && !keeps_all && !is_skipped ? method.selector->Select(ranking, count, cut)
                                                           : SelectTop(ranking, keeps_all ? size : count);
  if (merges && method.merge_policy) method.merge_policy->Settle(ranking, *edit.kept, cut, edit);
  if (method.StoresScores()) edit.scores = ranking.scores;
  return edit;
}

/// Stages without a ratio of their own each remove the same fraction, so that the last reaches the cut's size.
Cut CutForStage(const Schedule& stage, size_t stages_left, Cut cut, const EvictingCache& cache) {
  const size_t entries = cache.mean_entries(cut.layers);
  const double left = std::min(1.0, static_cast<double>(cut.keep) / static_cast<double>(entries));
  const double ratio = stage.own_ratio.value_or(1 - std::pow(left, 1 / static_cast<double>(stages_left)));
  if (stage.own_ratio) {
    cut.keep = KeptCount(entries, ratio, stage.rounding);
  } else if (stages_left > 1) {
    cut.keep = std::max(cut.keep, KeptCount(entries, ratio, Rounding::kCeil));
  }
  cut.ratio = cut.bounds_memory ? std::nullopt : std::optional(ratio);
  cut.kvpress_ratio = cache.is_whole() && stage.rounding == Rounding::kKvpress ? stage.own_ratio : std::nullopt;
  return cut;
}

}  // namespace

std::vector<HeadEdit> Decide(const Method& method, const EvictingCache& cache, const Cut& cut, GateState& gates,
                             const ParallelFor& parallel) {
  const bool is_decode_rule = cut.moment == Moment::kDecoding && method.decode_scorer;
  const Sharing sharing = is_decode_rule ? Sharing::kHead : method.sharing;
  const std::span<const HeadId> ids = cache.head_ids(cut.layers);
  const size_t layers = ids.back().layer + 1 - cut.layers.begin;
  const auto for_layers = [&](const auto& job) { parallel(layers, [&](size_t i) { job(cut.layers.begin + i); }); };
  std::vector<Ranking> rankings;
  for (const HeadId id : cache.head_ids()) rankings.push_back({HeadView(cache, id)});
  // On this thread, since the C library does not give back all that other threads have freed.
  for (const HeadId id : ids) {
    Ranking& ranking = rankings[id.index];
    ranking.scores.resize(ranking.head.size());
    ranking.is_protected.resize(ranking.head.size());
  }
  const auto heads_of = [&](size_t layer) { return LayerOf(std::span(rankings), cache, layer); };
  const LayerScorer& scorer = is_decode_rule ? *method.decode_scorer : *method.scorer;
  // A cut of one layer would leave all threads but one idle.
  if (dynamic_cast<const Scorer*>(&scorer) != nullptr) {
    parallel(ids.size(), [&](size_t i) { Score(method, scorer, cut, {&rankings[ids[i].index], 1}); });
  } else {
    for_layers([&](size_t layer) { Score(method, scorer, cut, heads_of(layer)); });
  }
  if (sharing == Sharing::kLayer) for_layers([&](size_t layer) { ShareScores(heads_of(layer)); });
  if (sharing == Sharing::kModel) ShareScores(rankings);

  std::vector<size_t> counts(rankings.size(), cut.keep);
  if (method.gate) {
    gates.Update(method, cache, rankings, cut, parallel);
    for (size_t index = 0; index < counts.size(); ++index) counts[index] = gates.Streams(index) ? 0 : kKeepAll;
  } else if (method.budget && method.budget->spans_model) {
    AllotAcrossModel(method, cut, rankings, counts);
  } else if (method.budget) {
    for_layers(
        [&](size_t layer) { method.budget->Allot(heads_of(layer), cut, LayerOf(std::span(counts), cache, layer)); });
  }

  std::vector<HeadEdit> edits(rankings.size());
  parallel(ids.size(), [&](size_t i) {
    const size_t index = ids[i].index;
    edits[index] = Edit(method, cut, rankings[index], counts[index], !is_decode_rule);
  });
  return edits;
}

void Compress(const Method& method, const Cut& cut, EvictingCache& cache, GateState& gates,
              const ParallelFor& parallel) {
  const std::span<const Method> stages = method.stages.empty() ? std::span(&method, 1) : method.stages;
  size_t evicting = std::ranges::count_if(stages, [](const Method& stage) { return !stage.channels; });
  std::vector<std::vector<uint16_t>> channels;
  for (const Method& stage : stages) {
    cache.Widen();
    if (stage.channels) {
      channels.resize(cache.head_ids().size());
      parallel(channels.size(),
               [&](size_t i) { channels[i] = stage.channels->Pick(HeadView(cache, cache.head_ids()[i])); });
    } else {
      const Cut own = method.stages.empty() ? cut : CutForStage(stage.schedule, evicting--, cut, cache);
      cache.Apply(Decide(stage, cache, own, gates, parallel), parallel);
    }
    if (!channels.empty()) cache.Narrow(channels, parallel);
  }
}

}  // namespace kvsift
