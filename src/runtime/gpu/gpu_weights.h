// The parts of a graph that lead to attention's weights. Masks are made on the device, from a number for each row and
// for each token, since they are as large as the rows times the tokens.
#pragma once
#include <span>

#include "kernels/attend.h"
#include "runtime/gpu/gpu_graph.h"

namespace kvsift {

/// Tokens take turns, so that no mask or matrix of weights has more numbers than this.
inline constexpr size_t kMostWeights = size_t{1} << 25;
/// The place of a row that the sequence does not hold: after any token.
inline constexpr float kNever = 1e9F;

/// [row, token, 1, head]. `places` has `rows` for each head. A token sees those up to `lead` after its `own`,
/// and none before its `firsts`, if there are any.
ggml_tensor* CausalMask(GpuGraph& graph, size_t rows, std::span<const float> places, std::span<const float> own,
                        std::span<const float> firsts, size_t lead);

/// Adds ALiBi's biases to one head's mask, from the positions of rows and tokens. Gives [row, token, query head].
ggml_tensor* WithBiases(GpuGraph& graph, ggml_tensor* mask, std::span<const float> of_rows,
                        std::span<const float> of_tokens, std::span<const float> slopes);

/// [row, token, query head, head], for queries of [channel, token, query head, head].
ggml_tensor* Weights(GpuGraph& graph, ggml_tensor* keys, ggml_tensor* queries, ggml_tensor* mask, float scale,
                     const AttentionRules& rules);

/// Over the tokens and query heads of Weights: a float for each row of each head.
ggml_tensor* Tallied(GpuGraph& graph, ggml_tensor* weights, Tally tally);

}  // namespace kvsift
