#include "eval/speed/attention_rig.h"

#include <algorithm>
#include <cmath>
#include <random>
#include <utility>

#include "eval/speed/noise.h"

namespace kvsift {
namespace {

constexpr size_t kDepth = 16384;
constexpr size_t kPromptChunk = 512;

/// In f16.
constexpr size_t kDecodeCacheBytes = size_t{256} << 20;

CacheShape ShapeFor(const RigOptions& options) {
  const size_t layers = options.tokens == 1 ? DivideUp(kDecodeCacheBytes, FullBytes({&options.layer, 1}, kDepth)) : 1;
  return {.layers = std::vector(layers, options.layer),
          .key_type = options.type,
          .value_type = options.type,
          .ropes = std::vector(layers, Rope{std::vector(options.layer.key_size / 2, 0.01)}),
          .has_moves = options.is_moved && IsQuantized(options.type)};
}

size_t HeadSize(const RigOptions& options, size_t head) {
  if (!options.is_ragged) return kDepth;
  const size_t heads = options.layer.kv_heads;
  const double share = std::ldexp(0.5, -static_cast<int>(head)) / (1 - std::ldexp(1, -static_cast<int>(heads)));
  return std::max(options.tokens, static_cast<size_t>(share * static_cast<double>(heads * kDepth)));
}

}  // namespace

AttentionRig::AttentionRig(const RigOptions& options, size_t threads, ParallelFor parallel)
    : options_(options),
      threads_(threads),
      parallel_(std::move(parallel)),
      cache_(ShapeFor(options), std::make_shared<Ledger>()),
      queries_(options.tokens * options.layer.query_heads() * options.layer.key_size),
      output_(options.tokens * options.layer.query_heads() * options.layer.value_size) {
  // By chunks, so that the pages lie in memory as a prompt would leave them.
  while (cache_.tokens_seen() < HeadSize(options, 0)) {
    cache_.Append(std::vector<Token>(kPromptChunk));
    std::vector<HeadEdit> edits(cache_.heads().head_ids().size());
    for (const HeadId id : cache_.heads().head_ids()) {
      if (cache_.heads().Pages(id).size > HeadSize(options, id.head))
        edits[id.index].kept = SlotsIn({0, HeadSize(options, id.head)});
    }
    cache_.heads().Apply(edits, parallel_);
  }
  WriteNoise(cache_, cache_.tokens_seen(), parallel_);
  if (options.is_moved) cache_.Renumber(static_cast<int32_t>(2 * cache_.tokens_seen()), 0, parallel_);
  std::mt19937 random(1);
  std::ranges::generate(queries_, [&] { return std::normal_distribution<float>()(random); });
}

void AttentionRig::Run() {
  const LayerShape& shape = options_.layer;
  const Rows<const float> queries{queries_.data(), shape.query_heads() * shape.key_size, shape.key_size};
  const Rows<float> output{output_.data(), shape.query_heads() * shape.value_size, shape.value_size};
  const BatchItem share{&cache_, options_.tokens};
  pass_.Begin({&share, 1}, threads_);
  for (size_t layer = 0; layer < cache_.shape().layers.size(); ++layer) {
    parallel_(threads_, [&](size_t thread) { pass_.Attend(layer, queries, output, {thread, threads_}); });
  }
}

size_t AttentionRig::bytes() const {
  const PageLayout layout = cache_.shape().layout(0);
  return entries() * (layout.bytes() - layout.values().offset) / kPageEntries;
}

size_t AttentionRig::operations() const {
  const LayerShape& shape = options_.layer;
  const size_t unseen = cache_.heads().head_ids().size() * options_.tokens * (options_.tokens - 1) / 2;
  return 2 * (entries() * options_.tokens - unseen) * shape.group * (shape.key_size + shape.value_size);
}

}  // namespace kvsift
