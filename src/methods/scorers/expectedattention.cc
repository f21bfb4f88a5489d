#include <algorithm>

#include "methods/files/query_statistics_file.h"
#include "methods/registry.h"
#include "methods/rotary.h"
#include "methods/scorers/query_moments.h"

namespace kvsift {
namespace {

struct ExpectationParams {
  size_t future;
  size_t sinks;
  bool uses_covariance;
  bool uses_values;
  float epsilon;
  std::vector<Rope> ropes;
};

using StatisticsSource = std::function<std::vector<QueryStatistics>(const HeadView&)>;

class ExpectedAttention final : public Scorer {
 public:
  ExpectedAttention(ExpectationParams params, StatisticsSource source)
      : params_(std::move(params)), source_(std::move(source)) {}

  void Score(const HeadView& head, std::span<float> scores) const override {
    std::ranges::fill(scores, 0.0F);
    const SlotRange slots = head.SlotsOf({head.tokens().begin + params_.sinks, head.tokens().end});
    if (slots.size() == 0) return;
    const Matrix keys = KeysAsFutureQueriesSeeThem(head, slots);
    const std::vector<QueryStatistics> group = source_(head);
    for (const QueryStatistics& queries : group) {
      const std::vector<float> weights = Weights(keys, queries, head.shape().scale);
      for (size_t i = 0; i < weights.size(); ++i)
        scores[slots.begin + i] += weights[i] / static_cast<float>(group.size());
    }
    if (!params_.uses_values) return;
    const std::vector<float> norms = head.ValueNorms();
    for (size_t slot = slots.begin; slot < slots.end; ++slot)
      scores[slot] = (scores[slot] + params_.epsilon) * norms[slot];
  }

 private:
  /// Turning each key back is the same as turning the queries' distribution forwards.
  Matrix KeysAsFutureQueriesSeeThem(const HeadView& head, SlotRange slots) const {
    const Rope& rope = params_.ropes[head.layer()];
    Turns turns = MeanFutureTurns(head, rope, params_.future);
    for (std::complex<float>& turn : turns) turn = std::conj(turn);
    Matrix keys = head.Keys(slots);
    for (size_t row = 0; row < keys.rows(); ++row) TurnPairs(rope, turns, keys.columns(), keys[row]);
    return keys;
  }

  /// The exponential of a normal logit has the mean exp(mean + variance / 2).
  std::vector<float> Weights(const Matrix& keys, const QueryStatistics& queries, float scale) const {
    std::vector<float> logits(keys.rows());
    for (size_t row = 0; row < keys.rows(); ++row) logits[row] = Dot(keys[row], queries.mean) * scale;
    if (params_.uses_covariance) {
      const Matrix spread = keys * queries.covariance;
      for (size_t row = 0; row < keys.rows(); ++row) logits[row] += Dot(keys[row], spread[row]) * scale * scale / 2;
    }
    Softmax(logits);
    return logits;
  }

  ExpectationParams params_;
  StatisticsSource source_;
};

ExpectationParams ReadParams(Arguments& arguments) {
  return {arguments.Count({"n_future_positions", "Coming positions over which RoPE is averaged.", 512}, 1),
          arguments.Count({"n_sink", "First tokens that always stay.", 4}),
          arguments.Flag({"use_covariance", "Count the queries' spread, not just their mean.", true}),
          arguments.Flag({"use_vnorm", "Weigh each entry by its value's length.", true}),
          static_cast<float>(arguments.Number({"epsilon", "Added to the attention before that.", 0.0}, 0, 1e6)),
          arguments.Ropes()};
}

Method MakeExpectedAttention(Arguments& arguments) {
  const ExpectationParams params = ReadParams(arguments);
  const auto moments = std::make_shared<QueryMoments>(params.ropes, params.sinks);
  const auto recorded = [moments](const HeadView& head) {
    return QueryMoments::Statistics(head.Gathered(moments->key), head.shape());
  };
  return {.scorer = Needing<ExpectedAttention>({.recorders = {moments}, .is_costly = true}, params, recorded),
          .protection = {params.sinks}};
}

Method MakeWithStats(Arguments& arguments) {
  const std::string path = arguments.SideFilePath("The safetensors that `kvsift calibrate` wrote, or the authors'.");
  const ExpectationParams params = ReadParams(arguments);
  const auto stored = [table = arguments.model() == nullptr ? StatisticsTable()
                                                            : LoadQueryStatistics(path, *arguments.model())](
                          const HeadView& head) { return table[head.layer()][head.head()]; };
  return {.scorer = Needing<ExpectedAttention>({.is_costly = true}, params, stored), .protection = {params.sinks}};
}

}  // namespace

MethodSpec ExpectedAttentionSpec() {
  return {"ExpectedAttention", "Keeps what future queries are expected to attend to, if they are like the text's.", "",
          MakeExpectedAttention};
}

MethodSpec ExpectedAttentionStatsSpec() {
  return {"ExpectedAttentionStats", "expectedattention with the queries' statistics from a side file.", "",
          MakeWithStats, ".safetensors"};
}

}  // namespace kvsift
