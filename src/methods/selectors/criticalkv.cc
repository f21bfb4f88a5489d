#include <algorithm>

#include "methods/algebra.h"
#include "methods/budgets/competition.h"
#include "methods/registry.h"
#include "methods/selectors/top.h"

namespace kvsift {
namespace {

/// Fills part of a head's count by the inner scores, and the rest by those times each value's effect on the output.
class TwoStages final : public LayerScorer, public Selector {
 public:
  TwoStages(Arguments& arguments, std::shared_ptr<const LayerScorer> inner, std::optional<double> safeguard)
      : inner_(std::move(inner)),
        epsilon_(static_cast<float>(
            arguments.Number({"epsilon", "Added to the scores in the second stage.", 1e-4}, 0, 1e6))),
        first_share_(
            arguments.Number({"first_stage_ratio", "The share of the count that the scores alone fill.", 0.5}, 0, 1)),
        safeguard_(safeguard),
        read_weights_(arguments.OutputWeights()) {}

  void ScoreLayer(std::span<Ranking> heads, const Cut& cut) const override {
    inner_->ScoreLayer(heads, cut);
    const Matrix weights = read_weights_(heads[0].head.layer());
    for (Ranking& ranking : heads) {
      const HeadView& head = ranking.head;
      ranking.second_scores = OutputNorms(head, head.all(), weights, AbsoluteSum).ColumnSums();
      for (size_t slot = 0; slot < head.size(); ++slot) ranking.second_scores[slot] *= ranking.scores[slot] + epsilon_;
    }
  }

  std::vector<uint32_t> Select(const Ranking& ranking, size_t count, const Cut& cut) const override {
    const std::vector<uint32_t> first = SelectTop(ranking, std::min(count, FirstCount(ranking.head, count, cut)));
    Ranking rest{ranking.head, ranking.second_scores, ranking.is_protected, first.size()};
    for (const uint32_t slot : first) rest.is_protected[slot] = 1;
    return SelectTop(rest, count);
  }

 private:
  size_t FirstCount(const HeadView& head, size_t count, const Cut& cut) const {
    const bool rounds_once = cut.kvpress_ratio && !safeguard_;
    const double whole =
        rounds_once ? (1 - *cut.kvpress_ratio) * static_cast<double>(head.size()) : static_cast<double>(count);
    return static_cast<size_t>(
        std::max(whole * first_share_, safeguard_.value_or(0) * static_cast<double>(std::min(cut.keep, head.size()))));
  }

  std::shared_ptr<const LayerScorer> inner_;
  float epsilon_;
  double first_share_;
  std::optional<double> safeguard_;  // Set where heads compete.
  std::function<Matrix(size_t)> read_weights_;
};

Method InTwoStages(Method method, Arguments& arguments, std::optional<double> safeguard) {
  const auto stages = Needing<TwoStages>(method.needs, arguments, method.scorer, safeguard);
  method.scorer = stages;
  method.selector = stages;
  stages->needs.is_costly = true;
  return method;
}

Method MakeCriticalKv(Arguments& arguments) {
  return InTwoStages(arguments.InnerScores("press"), arguments, std::nullopt);
}

Method MakeAdaptive(Arguments& arguments) {
  Method method = arguments.InnerScores("press");
  const CompetitionRules rules = AdaKvRules(arguments);
  method.budget = MakeCompetition(rules);
  return InTwoStages(std::move(method), arguments, rules.safeguard);
}

}  // namespace

MethodSpec CriticalKvSpec() {
  return {"CriticalKV", "Weighs part of another method's choice by each value's effect on the output.", "2502.03805",
          MakeCriticalKv};
}

MethodSpec CriticalAdaKvSpec() {
  return {"CriticalAdaKV", "criticalkv with adakv's counts.", "2502.03805", MakeAdaptive};
}

}  // namespace kvsift
