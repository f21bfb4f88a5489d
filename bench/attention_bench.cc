// Times attention alone, over a cache larger than the CPU's, on the threads that a model would use.
#include <benchmark/benchmark.h>

#include <random>
#include <vector>

#include "base/machine.h"
#include "cache/cache_pass.h"
#include "kernels/entries.h"
#include "runtime/thread_team.h"

namespace kvsift {
namespace {

constexpr size_t kDepth = 16384;

KvCache FilledCache(const LayerShape& layer, size_t layers, std::span<const float> noise) {
  KvCache cache({std::vector(layers, layer)}, std::make_shared<PagePool>());
  while (cache.tokens_seen() < kDepth) cache.Extend(512, 0, {});
  for (const HeadId id : cache.head_ids()) {
    for (size_t slot = 0; slot < kDepth; ++slot) {
      WriteKey(cache.Pages(id), slot, &noise[slot]);
      WriteValue(cache.Pages(id), slot, &noise[slot + 1]);
    }
  }
  return cache;
}

void Attention(benchmark::State& state) {
  const auto argument = [&](size_t index) { return static_cast<size_t>(state.range(index)); };
  const size_t tokens = argument(0);
  const size_t size = argument(3);
  const LayerShape layer{argument(1), argument(2), size, size, 0.125F};
  const size_t layers = tokens == 1 ? 64 / layer.kv_heads : 1;

  std::vector<float> noise(2 * kDepth + tokens * layer.query_heads() * size);
  std::mt19937 random(1);
  std::ranges::generate(noise, [&] { return std::normal_distribution<float>()(random); });
  std::vector<float> output(noise.size());
  KvCache cache = FilledCache(layer, layers, noise);
  ThreadTeam team(PhysicalCores());
  CachePass pass;
  for ([[maybe_unused]] const auto step : state) {
    pass.Begin(cache, tokens, team.size());
    for (size_t index = 0; index < layers; ++index) {
      team.For(team.size(), [&](size_t thread) {
        const size_t stride = layer.query_heads() * size;
        pass.Attend(index, {noise.data(), stride, size}, {output.data(), stride, size}, {thread, team.size()});
      });
    }
  }
  const size_t products = layers * layer.query_heads() * tokens * (kDepth - tokens / 2) * 2 * size;
  state.counters["flops"] = {2 * static_cast<double>(products), benchmark::Counter::kIsIterationInvariantRate};
  state.counters["bytes"] = {static_cast<double>(cache.shape().FullBytes(kDepth)),
                             benchmark::Counter::kIsIterationInvariantRate};
}

BENCHMARK(Attention)
    ->ArgNames({"tokens", "kv_heads", "group", "size"})
    ->Args({1, 8, 4, 64})
    ->Args({1, 1, 4, 64})
    ->Args({1, 8, 1, 128})
    ->Args({1, 2, 7, 128})
    ->Args({512, 8, 4, 64})
    ->Args({512, 2, 7, 128})
    ->UseRealTime()
    ->Unit(benchmark::kMillisecond);

}  // namespace
}  // namespace kvsift
