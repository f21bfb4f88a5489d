#include <algorithm>
#include <functional>

#include "methods/budgets/apportion.h"
#include "methods/budgets/competition.h"
#include "methods/registry.h"
#include "methods/scorers/gathered.h"

namespace kvsift {
namespace {

/// The maximum or the mean of each column, over the rows that reach it.
std::vector<float> Aggregate(const HeadFloats& rows, bool takes_maximum) {
  std::vector<float> totals;
  std::vector<float> counts;
  for (const std::vector<float>& row : rows) {
    totals.resize(std::max(totals.size(), row.size()));
    counts.resize(totals.size());
    for (size_t i = 0; i < row.size(); ++i) {
      totals[i] = takes_maximum ? std::max(totals[i], row[i]) : totals[i] + row[i];
      ++counts[i];
    }
  }
  if (!takes_maximum) std::ranges::transform(totals, counts, totals.begin(), std::divides());
  return totals;
}

struct Enhancement {
  bool group_maximum;
  bool weighs_values;
  bool adds_mean;

  HeadFloats operator()(std::span<const HeadView> heads, TokenRange piece, std::span<Matrix> attention) const {
    HeadFloats scores;
    for (size_t i = 0; i < heads.size(); ++i) {
      HeadFloats group;
      for (size_t member = 0; member < attention[i].rows(); ++member)
        group.emplace_back(attention[i][member].begin(), attention[i][member].end());
      std::vector<float>& head = scores.emplace_back(Aggregate(group, group_maximum));
      const Matrix values = heads[i].Values(weighs_values ? heads[i].SlotsOf(piece) : SlotRange{0, 0});
      for (size_t row = 0; row < values.rows(); ++row) head[row] *= Norm(values[row]);
    }
    if (!adds_mean) return scores;
    const std::vector<float> mean = Aggregate(scores, false);
    for (std::vector<float>& head : scores) std::ranges::transform(head, mean, head.begin(), std::plus());
    return scores;
  }
};

/// Lines up each head's entries by score. A layer's j-th composite token is every head's j-th best, and those compete.
class CompositeTokens final : public Budget {
 public:
  CompositeTokens(bool takes_maximum, size_t least) : takes_maximum_(takes_maximum), least_(least) {
    spans_model = true;
  }

  void Allot(std::span<const Ranking> heads, const Cut& cut, std::span<size_t> counts) const override {
    const HeadFloats layers = Composites(heads);
    std::vector<std::pair<float, size_t>> rivals;
    for (size_t layer = 0; layer < layers.size(); ++layer) {
      for (const float score : layers[layer]) rivals.emplace_back(-score, layer);
    }
    const size_t places = cut.kvpress_ratio ? KeptCount(rivals.size(), *cut.kvpress_ratio, Rounding::kKvpress)
                                            : std::min(rivals.size(), cut.keep * layers.size());
    std::ranges::nth_element(rivals, rivals.begin() + static_cast<std::ptrdiff_t>(places));
    std::vector<double> won(layers.size());
    for (size_t i = 0; i < places; ++i) ++won[rivals[i].second];
    std::vector<double> wanted(heads.size());
    std::ranges::transform(heads, wanted.begin(), [&](const Ranking& one) { return won[one.head.layer()]; });
    Apportion(heads, wanted, cut, counts);
  }

 private:
  HeadFloats Composites(std::span<const Ranking> heads) const {
    std::vector<HeadFloats> sorted(heads.back().head.layer() + 1);
    for (const Ranking& ranking : heads)
      std::ranges::sort(sorted[ranking.head.layer()].emplace_back(ranking.scores), std::greater());
    HeadFloats layers;
    for (const HeadFloats& layer : sorted) {
      std::vector<float>& composite = layers.emplace_back(Aggregate(layer, takes_maximum_));
      std::fill_n(composite.begin(), std::min(least_, composite.size()), 1e9F);
    }
    // The authors make the first layer the longest.
    const std::vector<float> highest = Aggregate(layers, true);
    std::copy_n(highest.begin(), layers[0].size(), layers[0].begin());
    return layers;
  }

  bool takes_maximum_;
  size_t least_;
};

Method MakeKvCompose(Arguments& arguments) {
  const auto is_maximum = [&](std::string_view name, std::string_view summary, const char* value) {
    return arguments.Choice({name, summary, value}, {"max", "mean"}) == "max";
  };
  const bool is_structured = arguments.Flag({"structured", "A layer's heads keep the same number.", true});
  const bool over_rows = is_maximum("agg_task", "How the copy's queries combine.", "max");
  const bool over_group = is_maximum("agg_group", "How a group's query heads combine.", "mean");
  const bool over_heads = is_maximum("agg_head", "How a layer's heads combine for its count.", "mean");
  const Enhancement enhancement{over_group,
                                arguments.Flag({"add_v_norm", "Weigh each entry by its value's length.", false}),
                                arguments.Flag({"add_mean_across_heads", "Add the layer's mean score.", true})};
  const size_t least =
      arguments.Count({"keep_token_lower_bound", "Entries that every head keeps, if the size allows.", 0});
  const std::string key = arguments.TableKey();
  const auto replay =
      std::make_shared<Replay>(Replay{key, kMaxCount, {}, {}, QueryWeight::kOne, over_rows, enhancement});
  Method method{.scorer = Needing<GatheredScores>({.replays = {replay}}, key)};
  if (is_structured) {
    method.budget = std::make_shared<CompositeTokens>(over_heads, least);
  } else {
    method.budget = MakeCompetition({.spans_model = true,
                                     .least = std::max<size_t>(least, arguments.is_kvpress() ? 0 : 1),
                                     .total = KvpressTotal::kFloorKept});
  }
  return method;
}

}  // namespace

MethodSpec KvComposeSpec() {
  return {"KVCompose", "Keeps what a second copy of the text attends to, with a count per layer.", "2509.05165",
          MakeKvCompose};
}

}  // namespace kvsift
