#include <algorithm>
#include <cmath>
#include <numeric>

#include "methods/algebra.h"
#include "methods/registry.h"
#include "methods/scorers/sharing.h"
#include "methods/selectors/top.h"

namespace kvsift {
namespace {

struct Chunk {
  SlotRange slots;
  double score;
  double evenness;  // The entropy of its scores, from 0 to 1.
};

Chunk Describe(std::span<const float> all, SlotRange slots) {
  constexpr double kTiny = 1e-8;
  const std::span<const float> scores = all.subspan(slots.begin, slots.size());
  const auto count = static_cast<double>(scores.size());
  const double sum = std::reduce(scores.begin(), scores.end(), 0.0);
  const double floor = std::min(std::ranges::min(scores), 0.0F);
  double entropy = 0;
  for (const float score : scores) {
    const double share = (score - floor) / (sum - floor * count + kTiny);
    entropy -= share * std::log(share + kTiny);
  }
  if (std::isinf(sum)) return {slots, sum, 1};
  return {slots, sum / count, count > 1 ? std::clamp(entropy / std::log(count), 0.0, 1.0) : 0};
}

double Median(std::vector<Chunk> chunks, double Chunk::* field) {
  const auto middle = chunks.begin() + (std::ssize(chunks) - 1) / 2;
  std::ranges::nth_element(chunks, middle, {}, field);
  return *middle.*field;
}

/// As chunkkv, but a good chunk that owes its score to a few tokens keeps only those.
class GatedChunks final : public LayerScorer, public Selector {
 public:
  GatedChunks(const Method& inner, size_t length, size_t spike)
      : inner_(inner.scorer),
        sinks_(inner.protection.sinks),
        recent_(inner.protection.recent),
        length_(length),
        spike_(spike) {}

  void ScoreLayer(std::span<Ranking> heads, const Cut& cut) const override {
    inner_->ScoreLayer(heads, cut);
    PinByScore(heads, sinks_, recent_);
    ShareScores(heads);
  }

  std::vector<uint32_t> Select(const Ranking& ranking, size_t count, const Cut& cut) const override {
    const HeadView& head = ranking.head;
    std::vector<Chunk> chunks;
    for (size_t slot = 0; slot < head.size(); slot = chunks.back().slots.end) {
      const size_t first = RoundDown(head.source(slot), length_);
      chunks.push_back(Describe(ranking.scores, head.SlotsOf({first, first + length_})));
    }
    const double usual_score = Median(chunks, &Chunk::score);
    const double usual_evenness = Median(chunks, &Chunk::evenness);
    std::ranges::stable_sort(chunks, std::greater(), &Chunk::score);

    Ranking chosen = ranking;
    if (cut.kvpress_ratio) chosen = {head, ranking.scores, std::vector<uint8_t>(head.size())};
    const std::vector<Candidate> open = Candidates(chosen);
    for (const Chunk& chunk : chunks) {
      const auto from = [&](size_t slot) { return std::ranges::lower_bound(open, slot, {}, &Candidate::slot); };
      std::vector<Candidate> members(from(chunk.slots.begin), from(chunk.slots.end));
      const bool is_spike = chunk.score >= usual_score && chunk.evenness < usual_evenness;
      for (const Candidate& winner : MoveBestToFront(
               members, std::min(is_spike ? spike_ : length_, SaturatingSub(count, chosen.protected_count)))) {
        chosen.is_protected[winner.slot] = 1;
        ++chosen.protected_count;
      }
    }
    return SelectTop(chosen, count);
  }

 private:
  std::shared_ptr<const LayerScorer> inner_;
  size_t sinks_;
  size_t recent_;
  size_t length_;
  size_t spike_;
};

Method MakeEntropyGatedChunkKv(Arguments& arguments) {
  Method method = arguments.InnerScores("press");
  const size_t length = arguments.Count({"chunk_length", "Tokens that stay or go together.", 10}, 2);
  const size_t spike =
      arguments.Count({"low_entropy_chunk_length", "Those that a chunk with a few high scores keeps.", 4}, 1);
  if (spike >= length) arguments.Fail(R"("low_entropy_chunk_length" must be below "chunk_length".)");
  const auto chunks = Needing<GatedChunks>(method.needs, method, length, spike);
  method.scorer = chunks;
  method.selector = chunks;
  return method;
}

}  // namespace

MethodSpec EntropyGatedChunkKvSpec() {
  return {"EntropyGatedChunkKV", "chunkkv, but a chunk that owes its score to a few tokens keeps only those.", "",
          MakeEntropyGatedChunkKv};
}

}  // namespace kvsift
