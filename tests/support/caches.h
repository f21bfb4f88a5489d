#pragma once
#include <array>
#include <functional>
#include <memory>
#include <thread>
#include <vector>

#include "cache/attention/paged_attention.h"
#include "support/reference.h"

namespace kvsift {

inline void Serially(size_t count, const std::function<void(size_t)>& job) {
  for (size_t i = 0; i < count; ++i) job(i);
}

inline void OnThreads(size_t count, const std::function<void(size_t)>& job) {
  std::vector<std::jthread> threads(count);
  for (size_t i = 0; i < count; ++i) threads[i] = std::jthread(job, i);
}

inline TokenCache EmptyCache(CacheShape shape) { return {std::move(shape), std::make_shared<Ledger>()}; }

/// A layer's input for some tokens, each as [token][head][channel].
struct LayerInput {
  std::vector<float> queries;
  std::vector<float> keys;
  std::vector<float> values;
};

inline LayerInput RandomInput(const LayerShape& shape, size_t tokens, std::mt19937& random) {
  return {RandomFloats(tokens * shape.query_heads() * shape.key_size, random),
          RandomFloats(tokens * shape.kv_heads * shape.key_size, random),
          RandomFloats(tokens * shape.kv_heads * shape.value_size, random)};
}

using Team = std::function<void(size_t, const std::function<void(size_t)>&)>;

/// Does what a model's forward pass does to caches that have been extended, and returns the last layer's attention
/// output.
inline std::vector<float> RunPass(std::span<const BatchItem> shares, const std::vector<LayerInput>& inputs,
                                  size_t threads = 1, const Team& team = Serially) {
  const auto& layers = shares[0].cache->shape().layers;
  const size_t tokens = inputs[0].keys.size() / (layers[0].kv_heads * layers[0].key_size);
  PagedAttention pass;
  pass.Begin(shares, threads);
  std::vector<float> output;
  for (size_t layer = 0; layer < layers.size(); ++layer) {
    const LayerShape& shape = layers[layer];
    const LayerInput& input = inputs[layer];
    output.assign(tokens * shape.query_heads() * shape.value_size, NAN);
    team(threads, [&](size_t i) {
      pass.WriteKeys(layer, {input.keys.data(), shape.kv_heads * shape.key_size, shape.key_size}, {i, threads});
      pass.WriteValues(layer, {input.values.data(), shape.kv_heads * shape.value_size, shape.value_size}, {i, threads});
    });
    team(threads, [&](size_t i) {
      pass.Attend(layer, {input.queries.data(), shape.query_heads() * shape.key_size, shape.key_size},
                  {output.data(), shape.query_heads() * shape.value_size, shape.value_size}, {i, threads});
    });
  }
  pass.Commit();
  return output;
}

inline std::vector<float> Forward(TokenCache& cache, const std::vector<LayerInput>& inputs, size_t threads = 1,
                                  const Team& team = Serially) {
  const LayerShape& shape = cache.shape().layers[0];
  const size_t tokens = inputs[0].keys.size() / (shape.kv_heads * shape.key_size);
  cache.Append(std::vector<Token>(tokens), {true, cache.shape().has_notes});
  return RunPass(std::array{BatchItem{&cache, tokens}}, inputs, threads, team);
}

inline std::vector<uint32_t> Sources(const TokenCache& cache, size_t layer = 0, size_t head = 0) {
  return cache.layer(layer).Sources(head);
}

/// How far attention may differ when its entries are divided otherwise. The weights of quantised values are rounded to
/// 32,767 steps, so a last bit can move one by a step, times a value of up to 4.
inline double SplitTolerance(const CacheShape& shape) {
  return 1e-5 + (IsQuantized(shape.value_type) ? 4.0 / 32767 : 0);
}

}  // namespace kvsift
