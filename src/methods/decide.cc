#include "methods/decide.h"

#include <algorithm>

#include "methods/scorers/recency.h"
#include "methods/selectors/top.h"

namespace kvsift {
namespace {

/// Protection goes by a token's place in the sequence, so it means the same after any number of compressions.
void Protect(const Method& method, const Cut& cut, Ranking& ranking) {
  const HeadView& head = ranking.head;
  const size_t first_recent = Excess(head.tokens_seen(), method.recent);
  ranking.is_protected.resize(head.size());
  for (size_t slot = 0; slot < head.size(); ++slot) {
    const size_t source = head.source(slot);
    const auto holds = [&](TokenRange range) { return source >= range.begin && source < range.end; };
    if (source < method.sinks || source >= first_recent || std::ranges::any_of(cut.pinned, holds)) {
      ranking.is_protected[slot] = 1;
      ++ranking.protected_count;
    }
  }
}

}  // namespace

std::vector<HeadEdit> Decide(const Method& method, const KvCache& cache, const Cut& cut, const ParallelFor& parallel) {
  const auto is_skipped = [&](size_t layer) { return std::ranges::count(method.skip_layers, layer) > 0; };
  std::vector<Ranking> rankings;
  for (const HeadId id : cache.head_ids()) rankings.push_back({HeadView(cache, id)});
  parallel(rankings.size(), [&](size_t index) {
    Ranking& ranking = rankings[index];
    Protect(method, cut, ranking);
    ranking.scores.resize(ranking.head.size());
    if (is_skipped(ranking.head.layer())) {
      Recency().Score(ranking.head, ranking.scores);
    } else {
      method.scorer->Score(ranking.head, ranking.scores);
    }
  });

  std::vector<size_t> counts(rankings.size(), cut.keep);
  if (method.budget) {
    parallel(cache.shape().layers.size(), [&](size_t layer) {
      const size_t first = cache.Id(layer, 0).index;
      const size_t heads = cache.shape().layers[layer].kv_heads;
      method.budget->Allot(std::span(rankings).subspan(first, heads), cut.keep, std::span(counts).subspan(first, heads));
    });
  }

  std::vector<HeadEdit> edits(rankings.size());
  parallel(rankings.size(), [&](size_t index) {
    const Ranking& ranking = rankings[index];
    const bool is_exempt = is_skipped(ranking.head.layer()) && !cut.bounds_memory;
    if (!is_exempt && counts[index] < ranking.head.size()) edits[index].kept = SelectTop(ranking, counts[index]);
  });
  return edits;
}

}  // namespace kvsift
