// The parts of a graph that lead to attention's weights.
#pragma once
#include <span>

#include "kernels/attend.h"
#include "runtime/gpu/gpu_graph.h"

namespace kvsift {

/// [row, token]. A token sees the rows whose `places` are not after its `own`.
ggml_tensor* CausalMask(GpuGraph& graph, std::span<const float> places, std::span<const float> own);

/// Adds ALiBi's biases to one head's mask, from the positions of rows and tokens. Gives [row, token, query head].
ggml_tensor* WithBiases(GpuGraph& graph, ggml_tensor* mask, std::span<const float> of_rows,
                        std::span<const float> of_tokens, std::span<const float> slopes);

/// [row, token, query head, head], for queries of [channel, token, query head, head].
/// With sinks, the heads share one mask, and `rules` has the sinks of them all.
ggml_tensor* Weights(GpuGraph& graph, ggml_tensor* keys, ggml_tensor* queries, ggml_tensor* mask, float scale,
                     const AttentionRules& rules);

/// Over the tokens and query heads of Weights: a float for each row of each head.
ggml_tensor* Tallied(GpuGraph& graph, ggml_tensor* weights, Tally tally);

}  // namespace kvsift
