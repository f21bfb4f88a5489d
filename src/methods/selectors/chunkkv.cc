#include <algorithm>
#include <numeric>

#include "methods/algebra.h"
#include "methods/registry.h"
#include "methods/scorers/sharing.h"
#include "methods/selectors/top.h"

namespace kvsift {
namespace {

/// Gives every entry its chunk's mean score over the layer, so that a chunk's entries stay or go together.
class WholeChunks final : public LayerScorer, public Selector {
 public:
  WholeChunks(const Method& inner, size_t length)
      : inner_(inner.scorer), sinks_(inner.protection.sinks), recent_(inner.protection.recent), length_(length) {}

  void ScoreLayer(std::span<Ranking> heads, const Cut& cut) const override {
    inner_->ScoreLayer(heads, cut);
    PinByScore(heads, sinks_, recent_);
    if (heads[0].head.tokens_seen() < length_) return;
    ShareScores(heads);
    for (Ranking& ranking : heads) {
      for (size_t slot = 0; slot < ranking.head.size();) {
        const size_t first = RoundDown(ranking.head.source(slot), length_);
        const auto chunk =
            std::span(ranking.scores).subspan(slot, ranking.head.SlotsOf({first, first + length_}).size());
        std::ranges::fill(chunk, static_cast<float>(std::reduce(chunk.begin(), chunk.end(), 0.0) /
                                                    static_cast<double>(chunk.size())));
        slot += chunk.size();
      }
    }
  }

  /// kvpress counts chunks, and so only comes near the ratio. Otherwise the worst chunk that stays is cut to fit.
  std::vector<uint32_t> Select(const Ranking& ranking, size_t count, const Cut& cut) const override {
    const size_t size = ranking.head.size();
    if (!cut.kvpress_ratio || size < length_) return SelectTop(ranking, count);
    const size_t chunks =
        std::max<size_t>(1, KeptCount(DivideUp(size, length_), *cut.kvpress_ratio, Rounding::kKvpress));
    std::vector<Candidate> starts;
    for (size_t slot = 0; slot < size; slot += length_)
      starts.push_back({ranking.scores[slot], static_cast<uint32_t>(slot), 0, 0});
    std::vector<uint32_t> kept;
    for (const Candidate& start : MoveBestToFront(starts, chunks)) {
      for (uint32_t slot = start.source; slot < std::min(size, start.source + length_); ++slot) kept.push_back(slot);
    }
    std::ranges::sort(kept);
    return kept;
  }

 private:
  std::shared_ptr<const LayerScorer> inner_;
  size_t sinks_;
  size_t recent_;
  size_t length_;
};

Method MakeChunkKv(Arguments& arguments) {
  Method method = arguments.InnerScores("press");
  const auto chunks = Needing<WholeChunks>(
      method.needs, method, arguments.Count({"chunk_length", "Tokens that stay or go together.", 20}, 1));
  method.scorer = chunks;
  method.selector = chunks;
  return method;
}

}  // namespace

MethodSpec ChunkKvSpec() {
  return {"ChunkKV", "Keeps whole runs of tokens, by another method's mean score.", "2502.00299", MakeChunkKv};
}

}  // namespace kvsift
