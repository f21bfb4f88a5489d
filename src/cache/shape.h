#pragma once
#include <cstddef>
#include <vector>

#include "kernels/page_layout.h"

namespace kvsift {

/// What one attention layer of a model looks like.
struct LayerShape {
  size_t kv_heads;
  size_t group;  // Query heads per KV head.
  size_t key_size;
  size_t value_size;
  float scale;

  size_t query_heads() const { return kv_heads * group; }
};

struct CacheShape {
  std::vector<LayerShape> layers;
  CacheType key_type = CacheType::kF16;
  CacheType value_type = CacheType::kF16;
  size_t query_window = 0;  // How many of the newest queries the method may ask for.

  PageLayout layout(size_t layer) const {
    return {key_type, value_type, layers[layer].key_size, layers[layer].value_size};
  }
  size_t heads() const;
  /// One page for every head.
  size_t page_row_bytes() const;
  /// A layer's window of queries, which are stored as its keys are.
  size_t query_bytes(size_t layer) const;
  /// The most that a cache with these mean entries per head allocates, however ragged it is.
  size_t BytesAtMost(size_t entries) const;
  /// What llama.cpp's f16 cache needs.
  size_t FullBytes(size_t tokens) const;
};

}  // namespace kvsift
