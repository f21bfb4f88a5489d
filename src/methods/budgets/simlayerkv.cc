#include <algorithm>
#include <map>

#include "base/strings.h"
#include "methods/registry.h"
#include "methods/scorers/recency.h"

namespace kvsift {
namespace {

struct Params {
  std::optional<double> threshold;
  double usual_threshold;  // For when no size is asked for either.
  size_t queries;
  size_t recent;
  size_t sinks;
  size_t unscored;  // kvpress leaves the probing queries' own keys out, and shifts the window back by as many.
};

class LazyLayers final : public Gate {
 public:
  explicit LazyLayers(const Params& params) : params_(params) {
    by_layer = true;
    needs.queries = params.queries;
    least_entries = params.sinks + params.recent + params.unscored;
  }

  void Judge(std::span<const Ranking> heads, bool has_size, std::span<Verdict> verdicts) const override {
    double laziness = 0;
    for (const Ranking& ranking : heads)
      laziness += AttentionAtTheEnds(ranking.head) / static_cast<double>(heads.size());
    const double threshold = params_.threshold.value_or(has_size ? 1 : params_.usual_threshold);
    std::ranges::fill(verdicts, Verdict{static_cast<float>(laziness), threshold < 1 && laziness > threshold});
  }

 private:
  double AttentionAtTheEnds(const HeadView& head) const {
    std::vector<float> weights(head.size());
    head.RecentAttention({.tokens = params_.queries}, weights);
    const size_t end = SaturatingSub(head.tokens_seen(), params_.unscored);
    double sum = 0;
    for (size_t slot = 0; slot < head.size(); ++slot) {
      const size_t source = head.source(slot);
      if (source < params_.sinks || (source < end && source + params_.recent >= end)) sum += weights[slot];
    }
    return sum;
  }

  Params params_;
};

Method MakeSimLayerKv(Arguments& arguments) {
  const bool is_kvpress = arguments.is_kvpress();
  Params params{};
  params.threshold = arguments.OptionalNumber(
      "lazy_threshold", "A layer is lazy above this share of attention; none is the preset's, or what a size needs.", 0,
      1);
  params.queries = arguments.Count({"n_last", "Last queries whose attention is measured.", 1}, 1, 4096);
  params.recent = arguments.Count({"n_recent", "Newest tokens that a lazy layer keeps.", 1024}, 1);
  params.sinks = arguments.Count({"n_initial", "First tokens that a lazy layer keeps.", 4});
  params.unscored = is_kvpress ? params.queries : 0;
  if (params.queries + (is_kvpress ? 1 : 0) > params.recent) {
    arguments.Fail(Cat("\"n_last\" must be ", is_kvpress ? "below" : "at most", " \"n_recent\", got ", params.queries,
                       " and ", params.recent, "."));
  }
  const std::map<std::string, double> presets = {
      {"llama3", 0.9}, {"llama2", 0.65}, {"mistral", 0.8}, {"qwen", 0.85}, {"off", 1}};
  params.usual_threshold = presets.at(
      arguments.Choice({"preset", "The authors' threshold for a family: 0.9, 0.65, 0.8 or 0.85.", "llama3", "off"},
                       {"llama3", "llama2", "mistral", "qwen", "off"}));
  const std::string probe = arguments.Choice(
      {"probe", "Judge at the prompt's end, or by the first generated token.", "prefill"}, {"prefill", "decode"});
  return {.scorer = std::make_shared<Recency>(),
          .gate = std::make_shared<LazyLayers>(params),
          .schedule = {.decode = arguments.Slide(), .waits_for_decode = probe == "decode", .default_ratio = 0},
          .protection = {params.sinks, params.recent - params.unscored}};
}

}  // namespace

MethodSpec SimLayerKvSpec() {
  return {"SimLayerKV", "Cuts the layers that attend almost only to the first and the newest tokens.", "2410.13846",
          MakeSimLayerKv};
}

}  // namespace kvsift
