#include "runtime/gpu/gpu_weights.h"

namespace kvsift {
namespace {

/// [row, token]: each row's value less each token's.
ggml_tensor* Differences(GpuGraph& graph, std::span<const float> of_rows, std::span<const float> of_tokens) {
  ggml_tensor* rows = graph.Floats({of_rows.size(), 1, 1, 1}, of_rows);
  if (of_tokens.size() > 1) rows = ggml_repeat_4d(graph, rows, rows->ne[0], std::ssize(of_tokens), 1, 1);
  return ggml_sub(graph, rows, graph.Floats({1, of_tokens.size(), 1, 1}, of_tokens));
}

}  // namespace

ggml_tensor* CausalMask(GpuGraph& graph, std::span<const float> places, std::span<const float> own) {
  return ggml_scale(graph, ggml_relu(graph, Differences(graph, places, own)), -1e9F);
}

ggml_tensor* WithBiases(GpuGraph& graph, ggml_tensor* mask, std::span<const float> of_rows,
                        std::span<const float> of_tokens, std::span<const float> slopes) {
  ggml_tensor* distances = ggml_abs(graph, Differences(graph, of_rows, of_tokens));
  distances = ggml_repeat_4d(graph, distances, distances->ne[0], distances->ne[1], std::ssize(slopes), 1);
  ggml_tensor* losses = ggml_mul(graph, distances, graph.Floats({1, 1, slopes.size(), 1}, slopes));
  return ggml_neg(graph, ggml_sub(graph, losses, mask));
}

ggml_tensor* Weights(GpuGraph& graph, ggml_tensor* keys, ggml_tensor* queries, ggml_tensor* mask, float scale,
                     const AttentionRules& rules) {
  // Vulkan's product overlooks a gap between heads.
  if (!ggml_is_contiguous(keys))
    keys = ggml_cast(graph, keys, ggml_is_quantized(keys->type) ? GGML_TYPE_F32 : keys->type);
  ggml_tensor* logits = ggml_mul_mat(graph, keys, queries);
  ggml_prec_set_acc(logits, GGML_PREC_F32);
  if (rules.soft_cap > 0) logits = ggml_tanh(graph, ggml_scale(graph, logits, scale / rules.soft_cap));
  const float factor = rules.soft_cap > 0 ? rules.soft_cap : scale;
  if (rules.sinks == nullptr) return ggml_soft_max_ext(graph, logits, mask, factor, 0);
  // Sinks go by the third dimension alone.
  const auto heads = static_cast<size_t>(logits->ne[2] * logits->ne[3]);
  ggml_tensor* weights = ggml_soft_max_ext(
      graph, ggml_reshape_3d(graph, logits, logits->ne[0], logits->ne[1], logits->ne[2] * logits->ne[3]), mask, factor,
      0);
  ggml_soft_max_add_sinks(weights, graph.Floats({heads, 1, 1, 1}, {rules.sinks, heads}));
  return ggml_reshape(graph, weights, logits);
}

ggml_tensor* Tallied(GpuGraph& graph, ggml_tensor* weights, Tally tally) {
  const auto queries = static_cast<int>(weights->ne[1] * weights->ne[2]);
  ggml_tensor* by_query = ggml_reshape_3d(graph, weights, weights->ne[0], queries, weights->ne[3]);
  // Pooling is ggml's only maximum.
  if (tally == Tally::kMaximum) return ggml_pool_2d(graph, by_query, GGML_OP_POOL_MAX, 1, queries, 1, queries, 0, 0);
  return ggml_sum_rows(graph, ggml_cont(graph, ggml_transpose(graph, by_query)));
}

}  // namespace kvsift
