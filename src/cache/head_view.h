#pragma once
#include <cstddef>
#include <optional>
#include <span>

#include "cache/kv_cache.h"

namespace kvsift {

/// What a method may read of one head. Slots run from the oldest entry to the newest.
/// Every output has one float per slot. Valid until the cache changes.
class HeadView {
 public:
  HeadView(const KvCache& cache, HeadId id) : cache_(&cache), id_(id), pages_(cache.Pages(id)) {}

  size_t layer() const { return id_.layer; }
  size_t head() const { return id_.head; }
  size_t size() const { return pages_.size; }
  const LayerShape& shape() const { return cache_->shape().layers[id_.layer]; }
  size_t tokens_seen() const { return cache_->tokens_seen(); }
  size_t source(size_t slot) const { return pages_.tag(slot).source; }

  void KeyNorms(std::span<float> norms) const;

  /// The mean attention weight on each entry, over the newest `tokens` queries and over the group's query heads, or
  /// only its `member`. Takes fewer queries if fewer were recorded, and gives zeros if none were.
  void RecentAttention(size_t tokens, std::optional<size_t> member, std::span<float> weights) const;

 private:
  const KvCache* cache_;
  HeadId id_;
  PagedHead pages_;
};

}  // namespace kvsift
