#pragma once
#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "cache/evicting/evicting_cache.h"

namespace kvsift {

enum class QueryWeight : uint8_t {
  kOne,
  kVisibleKeys,    // A query that sees more keys spreads its attention thinner; this undoes that.
  kEarlierKeys,    // The same without its own key.
  kOverInputNorm,  // One over the norm of the token's input to the layer.
};

/// Some of the newest queries.
struct Voters {
  size_t tokens;
  std::optional<size_t> member = {};  // One query head of the group, rather than all.
  QueryWeight weight = QueryWeight::kOne;
  bool takes_maximum = false;  // Rather than the mean.
};

/// What a method may read of one head. Slots run from the oldest entry to the newest.
/// Every output has one float or one row per slot. Valid until the cache changes.
class HeadView {
 public:
  HeadView(const EvictingCache& cache, HeadId id) : cache_(&cache), id_(id), entries_{id.head, cache.Pages(id)} {}

  size_t layer() const { return id_.layer; }
  size_t head() const { return id_.head; }
  size_t size() const { return entries_.pages.size; }
  SlotRange all() const { return {0, size()}; }
  const LayerShape& shape() const { return cache_->shape().layers[id_.layer]; }
  size_t source(size_t slot) const { return entries_.pages.tag(slot).source; }
  /// The position that the entry's key is rotated to.
  int32_t position(size_t slot) const { return entries_.pages.tag(slot).position; }

  /// The tokens that the entries come from: the whole sequence, unless this is a segment.
  TokenRange tokens() const;
  size_t tokens_seen() const { return tokens().end; }
  /// The slots of those of the tokens that are still held.
  SlotRange SlotsOf(TokenRange tokens) const;

  const EntryNotes& notes(size_t slot) const { return cache_->signals().notes(id_, entries_.origin(slot)); }
  /// The head's size when the last prompt ended.
  size_t prompt_entries() const { return cache_->signals().prompt_entries[id_.index]; }

  Matrix Keys(SlotRange slots) const { return store().Read(EntryPart::kKey, entries_, slots); }
  Matrix Values(SlotRange slots) const { return store().Read(EntryPart::kValue, entries_, slots); }
  void KeyNorms(std::span<float> norms) const { store().Norms(EntryPart::kKey, entries_, norms); }
  std::vector<float> ValueNorms() const;
  void ProjectKeys(std::span<const float> direction, std::span<float> products) const {
    store().ProjectKeys(entries_, direction, products);
  }

  /// The recorded query of token `source` in the group's query head `member`, and of the next heads as `query` has
  /// room.
  void ReadQuery(size_t source, size_t member, std::span<float> query) const;
  /// How many of the newest slots hold the newest tokens and have their queries recorded, up to `most`.
  size_t RecentQueries(size_t most) const;
  /// Each row has the group's queries side by side. They must be recorded, as must the inputs below.
  Matrix Queries(SlotRange slots) const;
  /// The same for up to `most` of the newest tokens, even those whose entries have gone.
  Matrix NewestQueries(size_t most) const;
  /// What the layer computed the tokens' queries, keys and values from.
  Matrix Inputs(SlotRange slots) const;

  /// The voters' mean attention weight on each entry. Takes fewer queries if fewer were recorded, and gives zeros if
  /// none were.
  void RecentAttention(const Voters& voters, std::span<float> weights) const;

  /// The head's part of a SignalTable. If that follows the entries, it has a float for every slot, NaN where none is
  /// known.
  std::vector<float> Gathered(const std::string& key) const;

  /// A head of just these slots, which ascend. It copies what the host holds of their entries.
  HeadView Subset(std::vector<uint32_t> slots) const;
  /// The same for a run of slots, as if its tokens were the whole sequence.
  HeadView Segment(SlotRange slots) const;
  /// Makes Gathered give `values` for `key`. Only for a subset or a segment.
  void OverrideTable(const std::string& key, std::vector<float> values);

 private:
  struct Copy;

  const LayerStore& store() const { return cache_->layer(id_.layer); }
  std::vector<float> QueryFactors(QueryWeight weight, size_t count) const;

  const EvictingCache* cache_;
  HeadId id_;
  EntrySet entries_;
  std::shared_ptr<Copy> copy_;  // Null unless this is a subset.
};

std::vector<HeadView> ViewsOf(const EvictingCache& cache, size_t layer);

}  // namespace kvsift
