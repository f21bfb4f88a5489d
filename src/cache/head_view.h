#pragma once
#include <cstddef>
#include <optional>
#include <span>

#include "cache/kv_cache.h"

namespace kvsift {

enum class QueryWeight : uint8_t {
  kOne,
  kVisibleKeys,  // A query that sees more keys spreads its attention thinner; this undoes that.
  kEarlierKeys,  // The same without its own key.
};

/// Some of the newest queries.
struct Voters {
  size_t tokens;
  std::optional<size_t> member = {};  // One query head of the group, rather than all.
  QueryWeight weight = QueryWeight::kOne;
};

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

  const EntryNotes& notes(size_t slot) const { return cache_->Notes(id_, slot); }
  /// The head's size when the last prompt ended.
  size_t prompt_entries() const { return cache_->prompt_entries(id_); }

  void KeyNorms(std::span<float> norms) const;
  void ProjectKeys(std::span<const float> direction, std::span<float> products) const;

  /// The recorded query of token `source` in the group's query head `member`, and of the next heads as `query` has
  /// room.
  void ReadQuery(size_t source, size_t member, std::span<float> query) const;

  /// The voters' mean attention weight on each entry. Takes fewer queries if fewer were recorded, and gives zeros if
  /// none were.
  void RecentAttention(const Voters& voters, std::span<float> weights) const;

 private:
  const KvCache* cache_;
  HeadId id_;
  PagedHead pages_;
};

/// A layer's part of a list that has one item per head of the cache.
template <typename T>
std::span<T> LayerOf(std::span<T> all, const KvCache& cache, size_t layer) {
  return all.subspan(cache.Id(layer, 0).index, cache.shape().layers[layer].kv_heads);
}

}  // namespace kvsift
