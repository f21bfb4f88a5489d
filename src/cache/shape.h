#pragma once
#include <algorithm>
#include <cstddef>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "cache/page_pool.h"
#include "cache/recurrent_state.h"
#include "kernels/attend.h"
#include "kernels/rotate.h"

namespace kvsift {

class Device;

inline constexpr size_t kMaxTokens = size_t{1} << 30;

/// The tokens [begin, end) of a sequence.
struct TokenRange {
  using Scalar = uint64_t;
  size_t begin;
  size_t end;

  size_t size() const { return end - begin; }
};

/// The layers [begin, end) of a model. By default, all.
struct LayerRange {
  size_t begin = 0;
  size_t end = std::numeric_limits<size_t>::max();
};

/// A KV head. `index` counts the heads of all layers.
struct HeadId {
  size_t layer;
  size_t head;
  size_t index;
};

/// What one attention layer of a model looks like.
struct LayerShape {
  size_t kv_heads;
  size_t group;  // Query heads per KV head.
  size_t key_size;
  size_t value_size;
  float scale;
  size_t input_size = 0;  // 0 if the layer's input cannot be recorded.
  size_t window = 0;
  float soft_cap = 0;
  std::vector<float> slopes = {};  // This and the next have one per query head, or none.
  std::vector<float> sinks = {};
  bool is_latent = false;
  bool is_chunked = false;
  bool is_always_causal = false;  // Even for tokens that see ahead in other layers.
  Device* device = nullptr;       // Where its entries live, unless that is the host. The model owns it.

  size_t query_heads() const { return kv_heads * group; }
  AttentionRules RulesFrom(size_t query_head) const {
    return {window, soft_cap, slopes.empty() ? nullptr : &slopes[query_head],
            sinks.empty() ? nullptr : &sinks[query_head], is_chunked};
  }
};

/// The layers whose state stops growing by itself. Methods never see them.
struct BoundedShape {
  std::vector<LayerShape> sliding = {};  // All have the same window.
  std::vector<Rope> sliding_ropes = {};
  size_t pass_tokens = 0;  // The most that they hold beyond it.
  size_t recurrent_bytes = 0;
  std::function<std::shared_ptr<RecurrentState>(const std::shared_ptr<PagePool>&)> make_recurrent = {};

  size_t window() const { return sliding.empty() ? 0 : sliding.front().window; }
  bool empty() const { return sliding.empty() && recurrent_bytes == 0; }
};

/// What some methods keep beside each entry. Attention changes all of them at every step, so they have pages of their
/// own, and a fork still shares the keys and values.
struct EntryNotes {
  using Scalar = float;
  float mass = 0;    // The attention drawn so far: summed over queries, and averaged over the group.
  float tokens = 1;  // More after a merge.
  float score = std::numeric_limits<float>::quiet_NaN();
};

inline constexpr size_t kNotesPerPage = 64;

/// All that one layer's store is made from.
struct LayerForm {
  LayerShape shape;
  PageLayout layout;
  Rope rope;
  bool is_whole = false;  // It is a full cache's.
};

struct CacheShape {
  std::vector<LayerShape> layers;
  CacheType key_type = CacheType::kF16;
  CacheType value_type = CacheType::kF16;
  size_t query_ring = 0;  // How many of the newest tokens have their queries recorded.
  bool has_notes = false;
  std::vector<Rope> ropes = {};
  size_t input_ring = 0;       // The same for the layers' inputs.
  bool has_moves = false;      // Needed to renumber quantised keys.
  bool has_residuals = false;  // Needed to add to quantised values again and again.
  BoundedShape bounded = {};
  bool has_full = false;         // A FullCache gets every entry.
  bool has_heads = true;         // So does an EvictingCache.
  bool quantizes_heads = false;  // They are a working set, in the types of Quantized().

  /// In these four, the bounded layers follow the others.
  size_t stored_layers() const { return layers.size() + bounded.sliding.size(); }
  const LayerShape& layer(size_t index) const {
    return index < layers.size() ? layers[index] : bounded.sliding[index - layers.size()];
  }
  PageLayout layout(size_t index) const;
  LayerForm Form(size_t index) const;

  /// The same with q8_0 in place of floats.
  CacheShape Quantized() const;
  /// Whether a sequence has more than a full cache.
  bool needs_state() const { return has_heads || !bounded.empty(); }
  CacheType ring_type() const { return IsQuantized(key_type) ? CacheType::kF16 : key_type; }
  bool is_on_host() const { return std::ranges::none_of(layers, &LayerShape::device); }
  /// One page for every head, or for those on the host.
  size_t page_row_bytes(bool only_host = false) const;
  size_t largest_page_bytes() const;
  size_t RingBytes(size_t queries, size_t inputs) const;
  /// The most that a cache with these mean entries per head allocates, however ragged it is. Its bounded layers count
  /// as for a sequence of up to `tokens`, and one fork that has parted from it.
  /// `as_pages`: its layers that grow are all on the host.
  size_t BytesAtMost(size_t entries, std::optional<size_t> tokens, bool as_pages = false) const;
};

/// A shape with its heads listed. No HeadId is of a bounded layer.
struct IndexedShape : CacheShape {
  explicit IndexedShape(CacheShape shape);

  std::span<const HeadId> head_ids(LayerRange range = {}) const;
  HeadId Id(size_t layer, size_t head) const { return ids[first_heads[layer] + head]; }

  std::vector<HeadId> ids;
  std::vector<size_t> first_heads;
};

/// What llama.cpp's f16 cache needs.
size_t FullBytes(std::span<const LayerShape> layers, size_t tokens, const BoundedShape& bounded = {});

}  // namespace kvsift
