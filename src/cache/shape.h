#pragma once
#include <cstddef>
#include <functional>
#include <limits>
#include <string>
#include <vector>

#include "kernels/page_layout.h"
#include "kernels/rotate.h"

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

/// What methods may know of a model.
struct ModelFacts {
  std::vector<LayerShape> layers;
  std::vector<Rope> ropes;  // One per layer; or none, if the keys cannot be moved to other positions.
  std::function<std::string()> fingerprint;
};

/// What some methods keep beside each entry. Attention changes all of them at every step, so they have pages of their
/// own, and a fork still shares the keys and values.
struct EntryNotes {
  float mass = 0;    // The attention drawn so far: summed over queries, and averaged over the group.
  float tokens = 1;  // More after a merge.
  float score = std::numeric_limits<float>::quiet_NaN();
};

inline constexpr size_t kNotesPerPage = 64;

struct CacheShape {
  std::vector<LayerShape> layers;
  CacheType key_type = CacheType::kF16;
  CacheType value_type = CacheType::kF16;
  size_t query_window = 0;  // How many of the newest queries the method may ask for.
  bool has_notes = false;
  std::vector<Rope> ropes = {};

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
