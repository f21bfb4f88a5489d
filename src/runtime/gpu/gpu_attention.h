#pragma once
#include <span>

#include "cache/attention/paged_attention.h"
#include "ggml.h"

namespace kvsift {

/// One layer of a pass, on a GPU. All of the tensors lie there.
struct GpuAttention {
  size_t layer;
  const ggml_tensor& node;  // llama.cpp's flash attention, which has not run.
  /// Its scratch cache, whose first rows hold the pass's tokens in f32.
  const ggml_tensor& new_keys;
  const ggml_tensor& new_values;
  bool borrows;  // It reads what an earlier layer has appended.
};

/// Appends the new keys and values to the items' caches, and writes the node's output. Throws Error.
void AttendOnGpu(const GpuAttention& work, std::span<const BatchItem> items, PagedAttention& pass);

/// For a pass whose numbers were not finite. Its rows stay in memory that forks read, and a mask cannot hide a NaN.
void WipeNewest(LayerStore& layer, size_t tokens);

}  // namespace kvsift
