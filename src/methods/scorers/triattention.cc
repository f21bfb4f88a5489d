#include <algorithm>
#include <cmath>
#include <limits>

#include "methods/files/query_statistics_file.h"
#include "methods/registry.h"
#include "methods/rotary.h"

namespace kvsift {
namespace {

struct TriParams {
  size_t farthest;
  bool takes_maximum;
  bool normalizes;
  std::vector<Rope> ropes;
};

/// Before RoPE a head's queries lie near a centre, so a key's future logits are a known series in its distance. That
/// series is the product of the key as it is stored with the centre, turned to the query's position.
class TriAttention final : public LayerScorer {
 public:
  TriAttention(TriParams params, CentreTable centres) : params_(std::move(params)), centres_(std::move(centres)) {}

  void ScoreLayer(std::span<Ranking> heads, const Cut& /*cut*/) const override {
    for (Ranking& ranking : heads) {
      const HeadView& head = ranking.head;
      if (head.size() == 0) continue;
      const Rope& rope = params_.ropes[head.layer()];
      const Matrix keys = head.Keys(head.all());
      const Matrix lengths = PairLengths(keys, rope, keys.columns());
      const std::vector<Turns> future = FutureTurns(head, rope);
      std::ranges::fill(ranking.scores, std::numeric_limits<float>::lowest());
      for (const QueryCentre& centre : centres_[head.layer()][head.head()]) {
        std::vector<float> scores = Series(keys, rope, future, centre.mean);
        AddSpread(lengths, rope, centre, scores);
        if (params_.normalizes) Normalize(scores, ranking.is_protected);
        std::ranges::transform(ranking.scores, scores, ranking.scores.begin(), std::ranges::max);
      }
    }
  }

 private:
  /// To the positions 1, 2, 4 and so on after the next. Their mean stands for them all, unless a maximum is wanted.
  std::vector<Turns> FutureTurns(const HeadView& head, const Rope& rope) const {
    std::vector<Turns> future;
    for (size_t offset = 1; offset <= params_.farthest; offset *= 2) {
      Turns& turns = future.emplace_back();
      for (const double frequency : rope.frequencies)
        turns.emplace_back(std::polar(1.0, frequency * (NextPosition(head) + static_cast<double>(offset))));
    }
    if (params_.takes_maximum) return future;
    Turns mean(rope.frequencies.size());
    for (const Turns& turns : future) {
      for (size_t pair = 0; pair < mean.size(); ++pair) mean[pair] += turns[pair] / static_cast<float>(future.size());
    }
    return {mean};
  }

  static std::vector<float> Series(const Matrix& keys, const Rope& rope, const std::vector<Turns>& future,
                                   const std::vector<float>& centre) {
    std::vector<float> scores(keys.rows(), std::numeric_limits<float>::lowest());
    for (const Turns& turns : future) {
      std::vector<float> query = centre;
      TurnPairs(rope, turns, query.size(), query);
      for (size_t slot = 0; slot < keys.rows(); ++slot) scores[slot] = std::max(scores[slot], Dot(keys[slot], query));
    }
    return scores;
  }

  /// Where the queries stray from their centre, a key counts by its length.
  static void AddSpread(const Matrix& lengths, const Rope& rope, const QueryCentre& centre, std::span<float> scores) {
    const Matrix own = PairLengths(Matrix(1, centre.mean.size(), centre.mean), rope, centre.mean.size());
    std::vector<float> spread(lengths.columns());
    std::ranges::transform(centre.mean_lengths, own[0], spread.begin(), std::minus());
    for (size_t slot = 0; slot < scores.size(); ++slot) scores[slot] += Dot(lengths[slot], spread);
  }

  /// Among the entries that may go.
  static void Normalize(std::span<float> scores, std::span<const uint8_t> is_protected) {
    double count = 0;
    double sum = 0;
    double squares = 0;
    for (size_t slot = 0; slot < scores.size(); ++slot) {
      if (is_protected[slot] != 0) continue;
      ++count;
      sum += scores[slot];
      squares += static_cast<double>(scores[slot]) * scores[slot];
    }
    if (count == 0) return;
    const double mean = sum / count;
    const double deviation = std::sqrt(std::max(squares / count - mean * mean, 1e-12));
    for (float& score : scores) score = static_cast<float>((score - mean) / deviation);
  }

  TriParams params_;
  CentreTable centres_;
};

Method MakeTriAttention(Arguments& arguments) {
  const std::string path = arguments.SideFilePath("The safetensors that `kvsift calibrate` wrote.");
  TriParams params{
      arguments.Count({"offset_max_length", "The farthest future query; each is twice as far.", 65536}, 1),
      arguments.Choice({"score_aggregation", "How those queries' scores combine.", "mean"}, {"mean", "max"}) == "max",
      arguments.Flag({"normalize_scores", "Standardise each query head's scores first.", true}), arguments.Ropes()};
  CentreTable centres = arguments.model() == nullptr ? CentreTable() : LoadQueryCentres(path, *arguments.model());
  return {.scorer = Needing<TriAttention>({.is_costly = true}, std::move(params), std::move(centres)),
          .protection = {arguments.Sinks(0), arguments.Recent(0)}};
}

}  // namespace

MethodSpec TriAttentionSpec() {
  return {"TriAttention", "Keeps what queries near the model's usual ones will attend to, at any distance.",
          "2604.04921", MakeTriAttention, ".safetensors"};
}

}  // namespace kvsift
