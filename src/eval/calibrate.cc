#include "kvsift/calibrate.h"

#include <algorithm>
#include <numeric>

#include "base/atomic_file.h"
#include "base/strings.h"
#include "cache/head_view.h"
#include "eval/query_direction.h"
#include "kvsift/error.h"
#include "methods/side_file.h"
#include "runtime/engine.h"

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
    far_attention_ += std::reduce(weights.begin() + kDuoSinks, weights.end() - kDuoRecent, 0.0);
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

}  // namespace

size_t Calibrate(const Model& model, std::string_view text, const std::string& path, const CalibrationOptions& options,
                 const Observer& observer) {
  const std::vector<std::vector<Token>> samples = Samples(model, text, options);
  AtomicFile output(path);
  Engine& engine = model.engine();
  const ParallelFor parallel = engine.Parallel();
  const size_t batch_tokens = std::min(kBatchTokens, engine.micro_batch());
  const KvCache empty({.layers = engine.facts().layers, .query_window = std::max(batch_tokens, kGateQueries)},
                      std::make_shared<PagePool>());
  const std::vector<HeadId>& ids = empty.head_ids();
  std::vector<HeadSurvey> surveys;
  surveys.reserve(ids.size());
  for (const HeadId id : ids) surveys.emplace_back(empty.shape().layers[id.layer]);

  const size_t total = samples.size() * samples[0].size();
  size_t done = 0;
  std::vector<float> logits;
  for (const std::span<const Token> sample : samples) {
    for (KvCache cache = empty; cache.tokens_seen() < sample.size();) {
      const size_t first = cache.tokens_seen();
      const auto batch = sample.subspan(first, std::min(batch_tokens, sample.size() - first));
      cache.Extend(batch.size(), static_cast<int32_t>(first), {.queries = true});
      engine.Forward(cache, batch, static_cast<int32_t>(first), observer.stop, logits);
      const size_t stride = std::max<size_t>(1, total / kQueriesPerHead);
      parallel(ids.size(), [&](size_t i) { surveys[i].Observe(HeadView(cache, ids[i]), batch.size(), stride); });
      done += batch.size();
      if (observer.on_progress) observer.on_progress(done, total);
    }
  }

  SideData data;
  for (const LayerShape& layer : empty.shape().layers) {
    data.filters.emplace_back(layer.kv_heads);
    data.gates.emplace_back(layer.kv_heads);
  }
  parallel(ids.size(), [&](size_t i) {
    data.filters[ids[i].layer][ids[i].head] = surveys[i].Filter();
    data.gates[ids[i].layer][ids[i].head] = surveys[i].Gate();
  });
  output.Commit(SerializeSideFile(data, engine.facts()));
  return total;
}

}  // namespace kvsift
