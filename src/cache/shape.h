#pragma once
#include <cstddef>
#include <functional>
#include <limits>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "cache/device.h"
#include "cache/recurrent_state.h"
#include "kernels/attend.h"
#include "kernels/matrix.h"
#include "kernels/page_layout.h"
#include "kernels/rotate.h"

namespace kvsift {

/// The tokens [begin, end) of a sequence.
struct TokenRange {
  size_t begin;
  size_t end;

  size_t size() const { return end - begin; }
};

/// The layers [begin, end) of a model. By default, all.
struct LayerRange {
  size_t begin = 0;
  size_t end = std::numeric_limits<size_t>::max();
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
  bool is_always_causal = false;  // Even among the patches of an image that sees ahead in other layers.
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

/// How a model's query and key channels lie against those of its Hugging Face original, which side files follow.
enum class ChannelOrder : uint8_t {
  kSame,
  kInterleaved,  // The original's channels c and c + size / 2 are 2c and 2c + 1.
  kUnknown,
};

/// What methods may know of a model.
struct ModelFacts {
  std::vector<LayerShape> layers;
  std::vector<Rope> ropes;  // One per layer; or none, if the keys cannot be moved to other positions.
  std::function<std::string()> fingerprint;
  bool has_unknown_rope = false;
  ChannelOrder channel_order = ChannelOrder::kUnknown;
  /// Reads a layer's output projection, as [output][query head and channel]. Empty if the model has no plain one.
  std::function<Matrix(size_t layer)> output_weights = {};
  BoundedShape bounded = {};
  size_t image_block = 0;      // The most tokens of an image that must go through the model in one pass.
  bool may_read_files = true;  // False for an expression that comes from a server's client.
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
  size_t input_window = 0;     // The same for the layers' inputs.
  bool has_moves = false;      // Needed to renumber quantised keys.
  bool has_residuals = false;  // Needed to add to quantised values again and again.
  BoundedShape bounded = {};

  PageLayout layout(size_t layer) const {
    const LayerShape& shape = layers[layer];
    return {key_type,       shape.is_latent ? CacheType::kF32 : value_type,
            shape.key_size, shape.value_size,
            has_moves,      has_residuals,
            shape.is_latent};
  }
  /// For a layer on a device, the host's pages hold only the tags.
  PageLayout host_layout(size_t layer) const {
    return layers[layer].device == nullptr ? layout(layer) : PageLayout{CacheType::kF16, CacheType::kF16, 0, 0};
  }
  /// That of a cache of the sliding layers alone.
  CacheShape Sliding() const;
  CacheType window_type() const { return IsQuantized(key_type) ? CacheType::kF16 : key_type; }
  size_t heads() const;
  /// One page for every head.
  size_t page_row_bytes() const;
  /// The part of that which is on the host.
  size_t host_row_bytes() const;
  bool CanNarrow() const;
  /// Throws InputError if a layer cannot be stored in this way where it lives.
  void RequireStorable() const;
  /// Windows of queries and of inputs.
  size_t WindowBytes(size_t queries, size_t inputs) const;
  /// The most that a cache with these mean entries per head allocates, however ragged it is.
  size_t BytesAtMost(size_t entries) const;
  /// The same for the bounded layers of a sequence of up to `tokens`, and of one fork that has parted from it.
  size_t BoundedBytesAtMost(size_t tokens = std::numeric_limits<uint32_t>::max()) const;
};

/// What llama.cpp's f16 cache needs.
size_t FullBytes(std::span<const LayerShape> layers, size_t tokens);
size_t FullBytes(const ModelFacts& model, size_t tokens);

}  // namespace kvsift
