#include "runtime/gpu/gpu_choice.h"

#include <algorithm>
#include <cmath>

#include "cache/attention/full_attention.h"
#include "runtime/gpu/gpu_weights.h"
#include "runtime/gpu/row_format.h"

namespace kvsift {
namespace {

constexpr float kRuledOut = -4;
/// A weight is spread until it has faded to this.
constexpr float kLeastSpread = 0.01F;

ggml_tensor* Larger(GpuGraph& graph, ggml_tensor* a, ggml_tensor* b) {
  return ggml_add(graph, ggml_relu(graph, ggml_sub(graph, b, a)), a);
}

/// [1, row], so that rows can be picked.
ggml_tensor* Scores(GpuGraph& graph, GpuAttention& attention, const GpuChoice& choice) {
  ggml_tensor* weights = Tallied(graph, attention.WeightsOf(choice.voters), Tally::kMaximum);
  const auto rows = static_cast<size_t>(weights->ne[0]);
  // Not NaN, which has no rank; the pass is refused by its logits then.
  weights = ggml_clamp(graph, weights, 1e-30F, 1);
  const auto reach = static_cast<int>(std::log(kLeastSpread) / std::log(choice.working_set.Fade()));
  ggml_tensor* spread = ggml_add(graph, ggml_log(graph, weights), choice.terms.unfaded);
  spread = ggml_pool_2d(graph, spread, GGML_OP_POOL_MAX, reach, 1, 1, 1, static_cast<float>(reach), 0);
  spread = graph.View(spread, {rows, 1, 1, 1}, {weights->nb[1], weights->nb[2], weights->nb[3]}, 0);
  spread = ggml_exp(graph, ggml_add(graph, spread, choice.terms.faded));
  ggml_tensor* scores = Larger(graph, weights, ggml_scale(graph, spread, choice.working_set.rules().spread));
  scores = ggml_reshape_2d(graph, scores, 1, scores->ne[0]);
  if (choice.earlier_rows == nullptr) return scores;
  ggml_tensor* kept = Larger(graph, ggml_get_rows(graph, scores, choice.earlier_rows), choice.earlier_scores);
  return ggml_set_rows(graph, scores, kept, choice.earlier_rows);
}

}  // namespace

ChoiceTerms::ChoiceTerms(GpuGraph& graph, const Reader& reader, size_t rows) {
  const WorkingSet& working_set = *reader.item->working_set;
  std::vector<float> values(rows, kRuledOut);
  for (size_t token = 0; token < reader.first_new(); ++token)
    values[(*reader.columns)[token]] = working_set.Protection(token);
  biases = graph.Floats({rows, 1, 1, 1}, values);
  const float step = std::log(working_set.Fade());
  for (size_t row = 0; row < rows; ++row) values[row] = step * (static_cast<float>(row) - 1);
  faded = graph.Floats({rows, 1, 1, 1}, values);
  // Nothing is copied from a sink.
  for (size_t row = 0; row < rows; ++row)
    values[row] = row < working_set.rules().sinks ? -1e4F : -step * static_cast<float>(row);
  unfaded = graph.Floats({rows, 1, 1, 1}, values);
}

TokenRange VotersOf(const Reader& reader, size_t rows) {
  const BatchItem& item = *reader.item;
  const size_t most = std::max<size_t>(kMostVotes / rows / reader.store->shape().group, 1);
  const size_t count = std::min({kVoters, most, item.drafted > 0 ? 1 + item.drafted : item.tokens});
  // A draft's first tokens are the likeliest to be right; a prompt's last are nearest to the reply.
  const size_t first = item.tokens - (item.drafted > 0 ? 1 + item.drafted : count);
  return {first, first + count};
}

void ChooseOnGpu(GpuGraph& graph, GpuAttention& attention, const HeadsOnGpu& staged, const GpuChoice& choice,
                 const GpuRows& to) {
  ggml_tensor* scores = Scores(graph, attention, choice);
  ggml_tensor* priorities = ggml_add(graph, ggml_reshape_1d(graph, scores, scores->ne[1]), choice.terms.biases);
  const auto count = static_cast<int>(choice.rows->ne[0]);
  ggml_tensor* best = ggml_top_k(graph, priorities, count);
  if (!graph.Supports(best)) best = ggml_argsort_top_k(graph, priorities, count);
  graph.AddInto(best, choice.rows);
  graph.AddInto(ggml_get_rows(graph, scores, choice.rows), choice.scores);
  const Block& block = to.block();
  for (const EntryPart part : {EntryPart::kKey, EntryPart::kValue}) {
    const ggml_tensor* all = block.store.tensor(part);
    if (all == nullptr) continue;
    ggml_tensor* rows = ggml_get_rows(graph, attention.Stored(part), choice.rows);
    if (IsSpread(staged.layout, part) != IsSpread(block.layout, part)) rows = graph.Spread(rows);
    const size_t bytes = count * all->nb[1];
    graph.Add(ggml_cpy(graph, rows,
                       graph.Part(*all, {static_cast<size_t>(all->ne[0]), static_cast<size_t>(count), 1, 1},
                                  {all->nb[1], bytes, bytes}, to.Row(staged.first_head, 0) * all->nb[1])));
  }
}

}  // namespace kvsift
