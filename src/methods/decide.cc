#include "methods/decide.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "methods/scorers/recency.h"
#include "methods/scorers/sharing.h"
#include "methods/selectors/top.h"

namespace kvsift {
namespace {

bool IsSkipped(const Method& method, size_t layer) { return std::ranges::count(method.skip_layers, layer) > 0; }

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
  // A share yields to the fixed protections, so that it never breaks the count.
  const auto share = static_cast<size_t>(method.recent_share * static_cast<double>(std::min(cut.keep, head.size())));
  for (size_t slot = head.size(); slot > head.size() - share && ranking.protected_count < cut.keep; --slot) {
    if (std::exchange(ranking.is_protected[slot - 1], 1) == 0) ++ranking.protected_count;
  }
}

void Score(const Method& method, const Scorer& scorer, Ranking& ranking) {
  ranking.scores.resize(ranking.head.size());
  if (IsSkipped(method, ranking.head.layer())) {
    Recency().Score(ranking.head, ranking.scores);
    return;
  }
  scorer.Score(ranking.head, ranking.scores);
  if (!method.scores_once || !method.renumbers) return;
  for (size_t slot = 0; slot < ranking.head.size(); ++slot) {
    if (const float first = ranking.head.notes(slot).score; !std::isnan(first)) ranking.scores[slot] = first;
  }
}

HeadEdit Edit(const Method& method, const Cut& cut, const Ranking& ranking, size_t count, Fate fate) {
  const size_t size = ranking.head.size();
  const bool keeps_all = count >= size || (IsSkipped(method, ranking.head.layer()) && !cut.bounds_memory);
  const bool stores_scores = method.scores_once && method.renumbers;
  if (keeps_all && !stores_scores) return {};
  HeadEdit edit;
  const std::vector<uint32_t>& kept =
      edit.kept.emplace(method.selector && !keeps_all ? method.selector->Select(ranking, count, cut.ratio)
                                                      : SelectTop(ranking, keeps_all ? size : count));
  if (fate != nullptr) edit.merges = fate(ranking, kept);
  if (stores_scores) edit.scores = ranking.scores;
  return edit;
}

}  // namespace

std::vector<HeadEdit> Decide(const Method& method, const KvCache& cache, const Cut& cut, GateState& gates,
                             const ParallelFor& parallel) {
  const bool is_decode_rule = cut.moment == Moment::kDecoding && method.decode_scorer;
  std::vector<Ranking> rankings;
  for (const HeadId id : cache.head_ids()) rankings.push_back({HeadView(cache, id)});
  parallel(rankings.size(), [&](size_t index) {
    Protect(method, cut, rankings[index]);
    Score(method, is_decode_rule ? *method.decode_scorer : *method.scorer, rankings[index]);
  });

  std::vector<size_t> counts(rankings.size(), cut.keep);
  const Sharing sharing = is_decode_rule ? Sharing::kHead : method.sharing;
  if (sharing == Sharing::kModel) ShareScores(rankings);
  parallel(cache.shape().layers.size(), [&](size_t layer) {
    const std::span<Ranking> heads = LayerOf(std::span(rankings), cache, layer);
    if (sharing == Sharing::kLayer) ShareScores(heads);
    if (method.budget) method.budget->Allot(heads, cut.keep, LayerOf(std::span(counts), cache, layer));
  });
  if (method.gate) {
    gates.Update(method, cache, rankings, cut, parallel);
    for (size_t index = 0; index < counts.size(); ++index) counts[index] = gates.Streams(index) ? 0 : kKeepAll;
  }

  std::vector<HeadEdit> edits(rankings.size());
  parallel(rankings.size(), [&](size_t index) {
    edits[index] = Edit(method, cut, rankings[index], counts[index], is_decode_rule ? nullptr : method.fate);
  });
  return edits;
}

}  // namespace kvsift
