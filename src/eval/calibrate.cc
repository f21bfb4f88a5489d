#include "kvsift/calibrate.h"

#include <algorithm>
#include <numeric>

#include "base/strings.h"
#include "cache/evicting/head_view.h"
#include "eval/query_direction.h"
#include "kvsift/error.h"
#include "methods/advice.h"
#include "methods/arguments.h"
#include "methods/files/query_statistics_file.h"
#include "methods/files/side_file.h"
#include "methods/files/tensor_file.h"
#include "methods/rotary.h"
#include "platform/atomic_file.h"
#include "session/planner.h"
#include "session/prefiller.h"

namespace kvsift {
namespace {

constexpr size_t kLeastTokens = 512;
constexpr size_t kQueriesPerHead = 3000;
constexpr size_t kBatchTokens = 256;
constexpr size_t kGateQueries = 32;

/// What one KV head has shown so far.
class HeadSurvey {
 public:
  explicit HeadSurvey(const LayerShape& shape) : directions_(shape.group, QueryDirection(shape.key_size)) {}

  /// Looks at the newest `tokens` queries, of which every `stride`th is sampled.
  void Observe(const HeadView& head, size_t tokens, size_t stride) {
    std::vector<float> query(head.shape().key_size);
    for (size_t source = RoundUp(head.size() - tokens, stride); source < head.size(); source += stride) {
      for (size_t member = 0; member < directions_.size(); ++member) {
        head.ReadQuery(source, member, query);
        directions_[member].Add(query);
      }
    }
    if (head.size() < kLeastTokens) return;
    std::vector<float> weights(head.size());
    head.RecentAttention({.tokens = kGateQueries}, weights);
    far_attention_ += std::reduce(weights.begin() + kStreamingSinks, weights.end() - kStreamingRecent, 0.0);
    ++probes_;
  }

  /// The share of attention that the head would lose by streaming.
  float Gate() const { return static_cast<float>(far_attention_ / static_cast<double>(probes_)); }

  std::vector<float> Filter() const {
    std::vector<float> filter;
    for (const QueryDirection& direction : directions_) {
      const std::vector<float> found = direction.Find();
      filter.resize(found.size());
      for (size_t c = 0; c < found.size(); ++c) filter[c] += found[c] / static_cast<float>(directions_.size());
    }
    return filter;
  }

 private:
  std::vector<QueryDirection> directions_;
  double far_attention_ = 0;
  size_t probes_ = 0;
};

/// Equal pieces, spread over the whole text, each a sequence of its own.
std::vector<std::vector<Token>> Samples(const Model& model, std::string_view text, const CalibrationOptions& options) {
  const std::vector<Token> tokens = model.Tokenize(text);
  const size_t length = std::min({options.sample_tokens, model.info().context, tokens.size()});
  if (options.samples == 0 || length < kLeastTokens) {
    throw InputError(Cat("calibration needs at least one sample of ", kLeastTokens, " tokens, got ",
                         options.samples == 0 ? 0 : length, "."));
  }
  const size_t count = std::min(options.samples, tokens.size() / length);
  std::vector<std::vector<Token>> samples;
  for (size_t i = 0; i < count; ++i) {
    const Token* first = &tokens[i * (tokens.size() / count)];
    model.engine().vocabulary().AddStart(samples.emplace_back(first, first + length));
    samples.back().resize(length);
  }
  return samples;
}

/// Runs each sample through the model, and shows `look` the cache and the count of new tokens after every pass.
using Looker = std::function<void(const EvictingCache& cache, size_t tokens)>;

void ReadSamples(const Model& model, const std::vector<std::vector<Token>>& samples, const Observer& observer,
                 const Looker& look) {
  const size_t batch_tokens = std::min(kBatchTokens, model.engine().micro_batch());
  size_t done = 0;
  for (const std::span<const Token> sample : samples) {
    Sequence sequence(SharedPlan(std::array{MakePlan(model, {.method = std::string(kWholeMethod)})}));
    sequence.cache.heads().signals().ResizeRings(std::max(batch_tokens, kGateQueries), 0);
    for (size_t first = 0; first < sample.size(); first += batch_tokens) {
      const std::span<const Token> batch = sample.subspan(first, std::min(batch_tokens, sample.size() - first));
      Drive(Prefiller(sequence).RunBatches(batch, true), observer.stop);
      look(sequence.cache.heads(), batch.size());
      if (observer.on_progress) observer.on_progress(done += batch.size(), samples.size() * sample.size());
    }
  }
}

std::string MeasureFiltersAndGates(const Model& model, const std::vector<std::vector<Token>>& samples,
                                   const Observer& observer) {
  const std::vector<LayerShape>& layers = model.engine().facts().layers;
  PerHead<HeadSurvey> surveys;
  for (const LayerShape& layer : layers) surveys.emplace_back(layer.kv_heads, HeadSurvey(layer));
  const size_t stride = std::max<size_t>(1, samples.size() * samples[0].size() / kQueriesPerHead);
  ReadSamples(model, samples, observer, [&](const EvictingCache& cache, size_t tokens) {
    model.engine().Parallel()(cache.head_ids().size(), [&](size_t i) {
      const HeadId id = cache.head_ids()[i];
      surveys[id.layer][id.head].Observe(HeadView(cache, id), tokens, stride);
    });
  });
  SideData data{PerHead<std::vector<float>>(layers.size()), PerHead<float>(layers.size())};
  model.engine().Parallel()(layers.size(), [&](size_t layer) {
    for (const HeadSurvey& survey : surveys[layer]) {
      data.filters[layer].push_back(survey.Filter());
      data.gates[layer].push_back(survey.Gate());
    }
  });
  return SerializeSideFile(data, model.engine().facts());
}

std::string MeasureQueryStatistics(const Model& model, const std::vector<std::vector<Token>>& samples,
                                   const Observer& observer) {
  constexpr size_t kSinks = 4;
  const ModelFacts& facts = model.engine().facts();
  const std::vector<Rope> ropes = Arguments("calibrate", nullptr, Compat::kNone, &facts).Ropes();
  const QueryMoments moments(ropes, kSinks);
  // Refuses a model that the file's layout does not suit before the work, not after it.
  SerializeQueryStatistics({}, {}, facts);
  const LayerShape& shape = facts.layers[0];
  const size_t group_pairs = shape.group * (shape.key_size / 2);
  const auto counted = static_cast<float>(samples.size() * (samples[0].size() - kSinks));
  std::vector<float> mean_lengths(facts.layers.size() * shape.kv_heads * group_pairs);
  std::vector<HeadFloats> sums;
  sums.reserve(facts.layers.size());
  for (const LayerShape& layer : facts.layers)
    sums.emplace_back(layer.kv_heads, std::vector<float>(moments.Sums(layer)));
  ReadSamples(model, samples, observer, [&](const EvictingCache& cache, size_t tokens) {
    model.engine().Parallel()(sums.size(), [&](size_t layer) {
      const HeadFloats more =
          moments.Record(ViewsOf(cache, layer), {cache.tokens_seen() - tokens, cache.tokens_seen()});
      for (size_t head = 0; head < more.size(); ++head)
        std::ranges::transform(sums[layer][head], more[head], sums[layer][head].begin(), std::plus());
      for (const HeadView& head : ViewsOf(cache, layer)) {
        const Matrix queries =
            head.Queries(head.SlotsOf({std::max(kSinks, cache.tokens_seen() - tokens), head.size()}));
        float* mean = &mean_lengths[(layer * shape.kv_heads + head.head()) * group_pairs];
        for (const float sum : PairLengths(queries, ropes[layer], shape.key_size).ColumnSums())
          *mean++ += sum / counted;
      }
    });
  });
  StatisticsTable table(sums.size());
  for (size_t layer = 0; layer < sums.size(); ++layer) {
    for (const std::vector<float>& head : sums[layer])
      table[layer].push_back(QueryMoments::Statistics(head, facts.layers[layer]));
  }
  return SerializeQueryStatistics(table, std::move(mean_lengths), facts);
}

}  // namespace

size_t Calibrate(const Model& model, std::string_view text, const std::string& path, const CalibrationOptions& options,
                 const Observer& observer) {
  const std::vector<std::vector<Token>> samples = Samples(model, text, options);
  const AtomicFile output(path);
  output.Commit((NamesTensorFile(path) ? MeasureQueryStatistics : MeasureFiltersAndGates)(model, samples, observer));
  return samples.size() * samples[0].size();
}

}  // namespace kvsift
